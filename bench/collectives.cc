// Times a model of one collective op against the bare MPI call on the same bytes. Start it with mpiexec.
#include <algorithm>
#include <functional>
#include <vector>

#include <mpi.h>

#include "opexpand/toolkit/toolkit.h"

namespace opexpand {
namespace {

constexpr int kCount = 16 << 20;  // 64 MiB of float32.
constexpr int kRounds = 21;

// Until the slowest rank is done.
double Time(const std::function<void()>& body) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  body();
  double seconds = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

// `bare` leaves its result in its second argument, which starts as a copy of the first.
void Compare(const Toolkit& toolkit, const World& world, const std::string& name, const std::string& attributes,
             const std::function<void(const void* x, void* y)>& bare) {
  const Executor executor =
      toolkit.Compile(toolkit.Parse(Format(R"(<ir_version: 10, opset_import: ["" : 20, "opexpand" : 1]>
                              g (float[{}] x) => (y) {{ y = opexpand.{}{}(x) }})",
                                           kCount, name, attributes)),
                      {.threads = 1});
  const auto filled = [&] { return Tensor::FromDoubles(DType::kFloat32, {kCount}, {world.rank() + 1.0}); };
  const Feeds inputs = {{"x", filled()}};
  Tensor expected = filled();
  std::vector<Tensor> outputs = executor.Run(inputs);
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int round = 0; round < kRounds; ++round) {
    theirs.push_back(Time([&] { bare(inputs.at("x").data(), expected.mutable_data()); }));
    ours.push_back(Time([&] { executor.RunInto(inputs, outputs); }));
  }
  if (outputs[0] != expected) ThrowUnsupported("{} differs from the bare MPI call", name);
  if (world.rank() != 0) return;
  std::ranges::sort(ours);
  std::ranges::sort(theirs);
  fmt::println("| {} | {} | {:.1f} | {:.1f} | {:.2f} | {:.2f} |", name, world.size(), ours[kRounds / 2] * 1e3,
               theirs[kRounds / 2] * 1e3, ours[kRounds / 2] / theirs[kRounds / 2], ours[0] / theirs[0]);
}

void CompareAll() {
  const std::shared_ptr<World> world = World::Join();
  if (!world->is_job()) ThrowInvalid("start this with mpiexec");
  const Toolkit toolkit(world);
  if (world->rank() == 0) {
    fmt::println("| 64 MiB | ranks | opexpand, ms | bare MPI, ms | ratio of medians | ratio of minima |");
    fmt::println("| --- | --- | --- | --- | --- | --- |");
  }
  Compare(toolkit, *world, "Broadcast", "<root_rank = 0>",
          [](const void*, void* y) { MPI_Bcast(y, kCount, MPI_FLOAT, 0, MPI_COMM_WORLD); });
  Compare(toolkit, *world, "AllReduce", "",
          [](const void* x, void* y) { MPI_Allreduce(x, y, kCount, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); });
  world->Leave();
}

}  // namespace
}  // namespace opexpand

int main() {
  try {
    opexpand::CompareAll();
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
