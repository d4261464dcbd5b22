#include <csignal>
#include <filesystem>
#include <fstream>

#include <sys/resource.h>

#include "opexpand/formats/outputs.h"
#include "opexpand/formats/tensor_file.h"
#include "tests/formats/protos.h"

namespace opexpand::test {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class ExternalData : public FileTest {
 protected:
  static constexpr int64_t kCount = 1000;

  static std::string Weights(float value) {
    const std::vector<float> values(kCount, value);
    return {reinterpret_cast<const char*>(values.data()), kCount * sizeof(float)};
  }

  std::string SavedWith(const std::string& location, const std::string& offset = "0",
                        const std::string& name = "in.onnx") const {
    return Saved(ProtoOf(WithHeader(Format(
                     R"(g () => (float[1000] y) <float[1000] w = ["location": "{}", "offset": "{}"]> {{ y = Neg(w) }})",
                     location, offset))),
                 name);
  }

  static std::vector<double> Result(const std::string& path) {
    return RunModel(SharedToolkit().Load(path), {})[0].ToDoubles();
  }

  Strings Files() const {
    Strings names;
    for (const auto& entry : fs::directory_iterator(Path(""))) names.push_back(entry.path().filename());
    return names;
  }

  // Larger files can't be written from now on.
  static void LimitFiles(rlim_t bytes) {
    const rlimit limit{bytes, bytes};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
};

TEST_F(ExternalData, StaysExternalEvenFromAnOddOffset) {
  WriteFile(Path("w.bin"), "pad" + Weights(2));
  EXPECT_THAT(Result(SavedWith("w.bin", "3")), Each(-2));
  const onnx::ModelProto written = Written(SharedToolkit().Load(Path("in.onnx")));
  EXPECT_EQ(written.graph().initializer(0).external_data(0).value(), "out.onnx.data");
  EXPECT_EQ(ReadFile(Path("out.onnx.data")), Weights(2));
}

TEST_F(ExternalData, BeginsAbove2GiB) {
  const Tensor weight = Tensor::FromInts(DType::kInt64, {1 << 20}, {7});
  Model model{.opset = 18};
  for (int i = 0; i < 260; ++i) model.graph.AddOutput(model.graph.AddConstant(weight), Format("w{}", i));
  EXPECT_EQ(Written(model).graph().initializer(259).data_location(), onnx::TensorProto::EXTERNAL);
  EXPECT_EQ(fs::file_size(Path("out.onnx.data")), weight.bytes().size());
}

TEST_F(ExternalData, IsNotUsedForASmallModelThatHadNone) {
  const std::string weight = Format("float[1000] {{{}}}", Join(Ints(kCount, 2)));
  const onnx::ModelProto written = Written(Parse(Format(
      "g () => (float[1000] y) <float[1000] w = {{{}}}> {{ a = Neg(w) b = Constant <value = {}> () y = Add(a, b) }}",
      Join(Ints(kCount, 3)), weight)));
  EXPECT_EQ(written.graph().initializer(0).raw_data(), Weights(3));
  EXPECT_EQ(written.graph().node(1).attribute(0).t().raw_data(), Weights(2));
  EXPECT_THAT(Files(), ElementsAre("out.onnx"));
}

TEST_F(ExternalData, NeverReplacesADataFile) {
  WriteFile(Path("in.onnx.data"), "head" + Weights(2));
  const std::string path = SavedWith("in.onnx.data", "4");
  fs::copy(path, Path("backup.onnx"));
  for (int time = 0; time < 2; ++time) Toolkit::Save(SharedToolkit().Load(path), path);
  EXPECT_THAT(Files(), UnorderedElementsAre("in.onnx", "backup.onnx", "in.onnx.data", "in.onnx.1.data"));
  EXPECT_THAT(Result(path), Each(-2));
  EXPECT_THAT(Result(Path("backup.onnx")), Each(-2));
}

TEST_F(ExternalData, NeverReplacesOneThatAppearsMeanwhile) {
  WriteFile(Path("w.bin"), Weights(2));
  const Model model = SharedToolkit().Load(SavedWith("w.bin"));
  FileBatch::Write([&](FileBatch& files) {
    AddModel(model, Path("out.onnx"), files);
    WriteFile(Path("out.onnx.data"), "another's");
  });
  EXPECT_EQ(ReadFile(Path("out.onnx.data")), "another's");
  EXPECT_THAT(Result(Path("out.onnx")), Each(-2));
  EXPECT_THAT(Files(), UnorderedElementsAre("in.onnx", "w.bin", "out.onnx", "out.onnx.data", "out.onnx.1.data"));
}

TEST_F(ExternalData, IsNotSavedOnceItWasExportedAnew) {
  WriteFile(Path("w.bin"), Weights(2));
  fs::last_write_time(Path("w.bin"), fs::last_write_time(Path("w.bin")) - std::chrono::seconds(5));
  const Model model = SharedToolkit().Load(SavedWith("w.bin"));
  std::ofstream(Path("w.bin")) << Weights(3);
  EXPECT_THAT(ErrorOf([&] { Toolkit::Save(model, Path("out.onnx")); }), HasSubstr("has changed"));
}

TEST_F(ExternalData, LoadsFromACacheOfLinks) {
  fs::create_directories(Path("blobs"));
  fs::create_directories(Path("snapshots/main"));
  WriteFile(Path("blobs/b"), Weights(3));
  SavedWith("model.onnx_data", "0", "blobs/a");
  fs::create_symlink("../../blobs/a", Path("snapshots/main/model.onnx"));
  fs::create_symlink("../../blobs/b", Path("snapshots/main/model.onnx_data"));
  EXPECT_THAT(Result(Path("snapshots/main/model.onnx")), Each(-3));
}

TEST_F(ExternalData, IsRefusedIfMissingShortOrOutside) {
  fs::create_directories(Path("model"));
  WriteFile(Path("private.bin"), Weights(1));
  WriteFile(Path("model/w.bin"), Weights(1));
  fs::create_symlink("../private.bin", Path("model/link.bin"));
  const std::vector<std::array<std::string, 3>> cases = {
      {"gone.bin", "0", "initializer 'w': external data 'gone.bin': can't be read"},
      {"w.bin", "4", "is too short"},
      {"w.bin", "18446744073709551615", "is too short"},
      {"w.bin", "-4", "not a count of bytes"},
      {".", "0", "is a folder"},
      {"sub/../../private.bin", "0", "outside the model's folder"},
      {Path("private.bin"), "0", "outside the model's folder"},
      {"link.bin", "0", "outside the model's folder"},
  };
  for (const auto& [location, offset, cause] : cases) {
    EXPECT_THAT(ErrorOf([&] { Result(SavedWith(location, offset, "model/m.onnx")); }), HasSubstr(cause));
  }
}

// The limit on file size stands in for a full disk or, when its signal is left on, for being killed in mid-write.
TEST_F(ExternalData, AFailedWriteLeavesTheInputAsItWas) {
  WriteFile(Path("w.bin"), Weights(2));
  const std::string path = SavedWith("w.bin");
  const std::string before = ReadFile(path);
  Model model = SharedToolkit().Load(path);
  model.graph.name = std::string(8000, 'g');
  const auto save_within = [&](rlim_t bytes, sighandler_t on_excess) {
    std::signal(SIGXFSZ, on_excess);
    LimitFiles(bytes);
    _exit(ErrorOf([&] { Toolkit::Save(model, path); }).starts_with("can't write") ? 0 : 1);
  };
  // The first stops in the data, the second in the model.
  for (const rlim_t bytes : {2000, 6000}) {
    EXPECT_EXIT(save_within(bytes, SIG_IGN), testing::ExitedWithCode(0), "");
    EXPECT_THAT(Files(), UnorderedElementsAre("in.onnx", "w.bin"));
  }
  for (const rlim_t bytes : {2000, 6000}) {
    EXPECT_EXIT(save_within(bytes, SIG_DFL), testing::KilledBySignal(SIGXFSZ), "");
    EXPECT_THAT(Files(), UnorderedElementsAre("in.onnx", "w.bin"));
  }
  EXPECT_EQ(ReadFile(path), before);
  EXPECT_THAT(Result(path), Each(-2));
}

class TensorFile : public FileTest {
 protected:
  Tensor Npy(const std::string& header, const std::string& data) const {
    WriteFile(Path("x.npy"),
              std::string("\x93NUMPY\x01\0", 8) + static_cast<char>(header.size()) + '\0' + header + data);
    return ReadTensor(Path("x.npy")).tensor;
  }
};

TEST_F(TensorFile, ReadsFortranOrderAndBigEndian) {
  const Tensor columns = Npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }", "\1\4\2\5\3\6");
  EXPECT_THAT(columns.sizes(), ElementsAre(2, 3));
  EXPECT_THAT(columns.ToInts(), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(Npy("{'descr': '>i2', 'fortran_order': False, 'shape': (), }", "\1\2").ToInts(), ElementsAre(258));
  // As other writers spell it, and as Python 2 did.
  EXPECT_THAT(Npy(R"({"shape":(1L,2L),"fortran_order":False,"descr":"|u1"})", "\1\2").sizes(), ElementsAre(1, 2));
}

TEST_F(TensorFile, RefusesBadHeaders) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "holds '|O'"},
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,)}", "but has 4"},
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (-1, -1)}", "-1"},
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (1,", "not a tuple of sizes"},
      {"{'descr': '<f4', 'shape': (1,)}", "lacks 'fortran_order'"},
  };
  for (const auto& [header, cause] : cases) EXPECT_THAT(ErrorOf([&] { Npy(header, "1234"); }), HasSubstr(cause));
}

TEST_F(TensorFile, WritesWhatNumpyWrites) {
  WriteTensor({"x", Tensor::FromInts(DType::kUInt8, {2}, {65, 66})}, Path("x.npy"));
  const std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }";
  EXPECT_EQ(ReadFile(Path("x.npy")),
            std::string("\x93NUMPY\x01\0\x76\0", 10) + header + std::string(117 - header.size(), ' ') + "\nAB");
}

TEST_F(TensorFile, EveryTypeReadsBack) {
  for (const DType dtype : kComputeTypes.ToVector()) {
    const Tensor tensor = Tensor::FromInts(dtype, {1, 3}, {0, 1, 100});
    WriteTensor({"x", tensor}, Path("x.pb"));
    EXPECT_EQ(ReadTensor(Path("x.pb")).name, "x");
    EXPECT_TRUE(ReadTensor(Path("x.pb")).tensor == tensor);
    if (dtype == DType::kBFloat16) continue;
    WriteTensor({"x", tensor}, Path("x.npy"));
    EXPECT_TRUE(ReadTensor(Path("x.npy")).tensor == tensor);
  }
}

}  // namespace
}  // namespace opexpand::test
