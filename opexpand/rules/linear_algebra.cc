// Einsum, GroupedMatMul and Det.
#include <algorithm>
#include <map>

#include "opexpand/emitter/helpers.h"
#include "opexpand/rules/einsum_equation.h"
#include "opexpand/rules/iteration.h"
#include "opexpand/rules/operands.h"

namespace opexpand::inline internal {
namespace {

constexpr size_t kMostEinsumInputs = 64;
constexpr double kGuessedSize = 100;  // Of a dynamic dim, when choosing what to contract first.

bool Contains(const Ints& labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

Ints Joined(std::initializer_list<Ints> lists) {
  Ints all;
  for (const Ints& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// Those of the labels that are in `others`, or that are not.
Ints Filter(Ints labels, const Ints& others, bool in) {
  std::erase_if(labels, [&](int64_t label) { return Contains(others, label) != in; });
  return labels;
}

// A tensor with a label on each axis.
struct Term {
  Value value;
  Ints labels;

  Ints Axes(const Ints& some) const {
    Ints axes;
    for (const int64_t label : some) axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return axes;
  }
  Values Sizes(const Ints& some) const {
    Values sizes;
    for (const int64_t axis : Axes(some)) sizes.push_back(value.size(axis));
    return sizes;
  }
  // With these labels, in this order; one that it lacks gets size 1.
  Value Arranged(const Ints& order) const {
    const Value moved = value.emitter().Transpose(value, Axes(Filter(order, labels, true)));
    return value.emitter().Unsqueeze(moved, Term{{}, order}.Axes(Filter(order, labels, false)));
  }
};

// Where a label comes twice, only the diagonal of the two axes counts.
Term Diagonals(Emitter& e, Term term) {
  for (int64_t axis = std::ssize(term.labels) - 1; axis > 0; --axis) {
    const int64_t first = term.Axes({term.labels[axis]})[0];
    if (first == axis) continue;
    const Value size = term.value.size(first);
    if (!MayBeEqual(term.value.dim(first), term.value.dim(axis))) {
      ThrowInvalid("axes {} and {} of shape {} have one label", first, axis, term.value.shape());
    }
    const Value square = e.MergeAxes(e.MoveAxis(term.value, axis, first + 1), first, first + 2);
    term.value = e.Gather(square, Iota(e, size) * (size + 1), first);
    term.labels.erase(term.labels.begin() + axis);
  }
  return term;
}

Term SumAllBut(Emitter& e, const Term& term, const Ints& kept) {
  return {e.ReduceSum(term.value, term.Axes(Filter(term.labels, kept, false)), false), Filter(term.labels, kept, true)};
}

// [batch..., left, summed] x [batch..., summed, right]
Term Contract(Emitter& e, Term a, Term b, const Ints& kept) {
  // A summed label of size 1 broadcasts, so the other side is summed by itself.
  Ints paired;
  for (const int64_t label : Filter(Filter(a.labels, b.labels, true), kept, false)) {
    if (!a.value.dim(a.Axes({label})[0]).Is(1) && !b.value.dim(b.Axes({label})[0]).Is(1)) paired.push_back(label);
  }
  a = SumAllBut(e, a, Joined({kept, paired}));
  b = SumAllBut(e, b, Joined({kept, paired}));
  const Ints batch = Filter(Filter(a.labels, b.labels, true), paired, false);
  const Ints left = Filter(a.labels, b.labels, false);
  const Ints right = Filter(b.labels, a.labels, false);
  const Ints labels = Joined({batch, left, right});
  if (paired.empty()) return {a.Arranged(labels) * b.Arranged(labels), labels};
  const int64_t first = std::ssize(batch);
  const auto matrix = [&](const Term& term, const Ints& rows, const Ints& columns) {
    const Value x = term.Arranged(Joined({batch, rows, columns}));
    const int64_t middle = first + std::ssize(rows);
    return e.ReshapeAxes(x, first, x.rank(), {e.SizeOf(x, first, middle), e.SizeOf(x, middle)});
  };
  const Value product = e.MatMul(matrix(a, left, paired), matrix(b, paired, right));
  return {e.ReshapeAxes(product, first, first + 2, IntList(a.Sizes(left)) + b.Sizes(right)), labels};
}

// The labels that the output, or a term other than these two, still needs.
Ints NeededAfter(const std::vector<Term>& terms, size_t i, size_t j, Ints output) {
  for (size_t k = 0; k < terms.size(); ++k) {
    if (k != i && k != j) output = Joined({output, Filter(terms[k].labels, output, false)});
  }
  return output;
}

// The two terms whose product has the fewest elements.
std::pair<size_t, size_t> CheapestPair(const std::vector<Term>& terms, const Ints& output) {
  std::map<int64_t, int> uses;
  for (const int64_t label : output) ++uses[label];
  for (const Term& term : terms) {
    for (const int64_t label : term.labels) ++uses[label];
  }
  std::pair<size_t, size_t> best = {0, 1};
  double least = kInfinity;
  for (size_t j = 1; j < terms.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      double elements = 1;
      for (const size_t owner : {i, j}) {
        const Term& term = terms[owner];
        for (size_t axis = 0; axis < term.labels.size(); ++axis) {
          const bool shared = Contains(terms[i + j - owner].labels, term.labels[axis]);
          if ((shared && owner == j) || uses[term.labels[axis]] == (shared ? 2 : 1)) continue;
          const Dim& dim = term.value.dim(axis);
          elements *= dim.is_static() ? dim.size() : kGuessedSize;
        }
      }
      if (elements < least) least = elements, best = {i, j};
    }
  }
  return best;
}

Values Einsum(Emitter& e, const Op& op) {
  if (op.Inputs().size() > kMostEinsumInputs) {
    Decline("it has {} inputs, above {}", op.Inputs().size(), kMostEinsumInputs);
  }
  Ints ranks;
  for (const Value input : op.Inputs()) ranks.push_back(input.rank());
  const EinsumEquation equation = ParseEinsumEquation(op.String("equation"), ranks);
  std::vector<Term> terms;
  terms.reserve(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i) {
    terms.push_back(Diagonals(e, {AsCommonType(op.Input(i)), equation.inputs[i]}));
  }
  while (terms.size() > 1) {
    const auto [i, j] = CheapestPair(terms, equation.output);
    terms[i] = Contract(e, terms[i], terms[j], NeededAfter(terms, i, j, equation.output));
    terms.erase(terms.begin() + j);
  }
  return e.CastLike(SumAllBut(e, terms[0], equation.output).Arranged(equation.output), op.Input(0));
}

// A few rows each gather their matrices. Many are multiplied by all the matrices, which copies none.
Value GroupedMatMul(Emitter& e, const Op& op) {
  const Value x = InputOfRank(op, 0, 2);
  const Value weights = InputOfRank(op, 1, 3);
  const Value groups = e.Cast(InputOfRank(op, 2, 2), DType::kInt64);
  const auto matrices = [&](Value stack) { return op.Flag("transB") ? e.SwapAxes(stack, -2, -1) : stack; };
  Value y;
  if (groups.shape().element_count().max() <= weights.dim(0).min()) {
    y = e.Squeeze(e.MatMul(e.Unsqueeze(x, {1, 2}), matrices(e.Gather(weights, groups))), {2});
  } else {
    const Value all = e.MatMul(x, matrices(weights));
    y = e.Gather(e.MergeAxes(all, 0, 2), groups * x.size(0) + Iota(e, x.size(0), 1));
  }
  return op.Has(3) ? y + e.Gather(InputOfRank(op, 3, 2), groups) : y;
}

// Gaussian elimination with partial pivoting, on all the matrices at once. Shapes stay the same from step to step.
Values Det(Emitter& e, const Op& op, Iterate iterate) {
  const Value x = op.Input(0);
  if (!MayBeEqual(x.dim(-2), x.dim(-1))) ThrowInvalid("the matrices of shape {} are not square", x.shape());
  const Value row = Iota(e, x.size(-1), 1);
  const Value ones = e.Full({e.ShapeOf(x, 0, x.rank() - 2), 1, 1}, 1, x.dtype());
  const Values last = iterate(x.size(-1), {x, ones}, [&](Value k, const Values& carried) -> Emitter::LoopStep {
    const auto line = [&](Value matrix, int64_t axis) { return e.Gather(matrix, e.Unsqueeze(k, {0}), axis); };
    const Value chosen = e.ArgMax(e.Where(row < k, -1, e.Abs(line(carried[0], -1))), -2);
    const Value pivot_row = e.ReduceSum(e.Where(row == chosen, carried[0], 0), {-2});
    const Value pivot = line(pivot_row, -1);
    const Value swapped = e.Where(row == chosen, line(carried[0], -2), carried[0]);
    const Value factors = line(swapped, -1) / e.Where(pivot == 0, 1, pivot);
    return {{swapped - factors * pivot_row, carried[1] * e.Where(chosen == k, pivot, -pivot)}};
  });
  return e.Squeeze(last[1], {-2, -1});
}

}  // namespace

void AddLinearAlgebraRules(RuleRegistry& rules) {
  rules.Add("Einsum", "matmul", Einsum)
      .ComputeInFloat32()
      .Sample(R"((T[n,3,2,4] q, T[n,5,2,4] k) => (y) { y = Einsum<equation = "bqhd,bkhd->bhqk">(q, k) })")
      .Sample(R"((T[2,3,3] a, T[4,5] b, T[2,3,4] c) => (y) { y = Einsum<equation = "...ii,jk,...ij">(a, b, c) })");
  rules.Add("GroupedMatMul", "gather", GroupedMatMul).Sample(R"(
        # x = [[1, 2], [3, 4]]
        # w = [[[1], [0]], [[0], [10]]]
        # groups = [[1, 0], [1, 1]]
        # y = [[[20], [1]], [[40], [40]]]
        (T[2,2] x, T[2,2,1] w, int64[2,2] groups) => (y) { y = GroupedMatMul(x, w, groups) })");
  AddIteratingRules(rules, "Det", Det, true)
      .Sample("(T[n,4,4] x) => (y) { y = Det(x) }")
      .Sample("# x = [[0, 2, 1], [0, 4, 3], [0, 6, 5]]\n(T[3,3] x) => (y) { y = Det(x) }");
}

}  // namespace opexpand::inline internal
