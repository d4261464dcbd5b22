#include "opexpand/verify/piece_check.h"

#include <cmath>

#include "opexpand/measure/value_kinds.h"
#include "opexpand/verify/source_probe.h"
#include "opexpand/verify/table_rows.h"

namespace opexpand::inline internal {
namespace {

// A piece that differs may only be cut in the wrong place: a name may mean something else in the other model, or the
// nodes around the piece may never give it such values, or hide what it makes of them. So it grows, this many times,
// before it counts.
constexpr int kMergesForwards = 2;
constexpr int kMergesBackwards = 4;
// Where the values are far apart and yet the outputs agree, the name surely means something else.
constexpr int kMergesForOtherMeaning = 24;
constexpr double kFarApart = 0.05;
constexpr double kFewDigits = 0.01;

// The index of the model's only If node; -1 if it has none or several.
int OnlyIf(const SourceModel& model) {
  const auto& nodes = model.graph().node();
  return std::ranges::count_if(nodes, IsIf) == 1 ? static_cast<int>(std::ranges::find_if(nodes, IsIf) - nodes.begin())
                                                 : -1;
}

int64_t ElementsIn(const Feeds& tensors) {
  int64_t elements = 0;
  for (const auto& [name, tensor] : tensors) elements += tensor.element_count();
  return elements;
}

// Fewer for a piece that is costly to run, and several rounds for one whose tensors hold too little.
std::vector<ValueKind> KindsFor(int64_t work, int64_t elements, bool narrowed) {
  using enum ValueKind;
  if (narrowed) {
    return work > 1 << 22   ? std::vector<ValueKind>()
           : work > 1 << 17 ? std::vector{kZeros}
                            : std::vector{kZeros, kUsual};
  }
  std::vector<ValueKind> kinds = {kMixed, kThresholds, kZeros, kSmall, kTies, kUsual, kLarge, kPositive};
  kinds.resize(work > 1 << 23 ? 0 : work > 1 << 21 ? 1 : work > 1 << 19 ? 2 : work > 1 << 17 ? 4 : kinds.size());
  for (int64_t seen = elements; work < 1 << 12 && seen < 64 && kinds.size() < 40; seen += elements) {
    kinds.insert(kinds.end(), {kMixed, kThresholds, kThresholds, kTies});
  }
  return kinds;
}

// Only an epsilon that has become 0 turns all of a tensor to 0 that was not.
std::string VanishedOutput(const Feeds& expected, const Feeds& actual) {
  const auto is_zero = [](double element) { return element == 0; };
  for (const auto& [name, tensor] : expected) {
    if (!IsFloat(tensor.dtype()) || tensor.element_count() == 0 || !actual.contains(name)) continue;
    if (std::ranges::none_of(tensor.ToDoubles(), is_zero) &&
        std::ranges::all_of(actual.at(name).ToDoubles(), is_zero)) {
      return name;
    }
  }
  return "";
}

void Add(Coverage& total, const Coverage& more) {
  total.pieces += more.pieces;
  total.identical += more.identical;
  total.agreeing += more.agreeing;
  total.branches += more.branches;
}

}  // namespace

// Of one piece.
class PieceChecker::Examination {
 public:
  Examination(PieceChecker& checker, const Cutter& whole, const Piece& piece, Feeds values, std::string label)
      : checker_(checker),
        piece_(piece),
        values_(std::move(values)),
        label_(std::move(label)),
        pair_(checker.terms_, whole.original().Part(piece.outputs, piece.original, values_),
              whole.rewritten().Part(piece.outputs, piece.rewritten, values_)) {}

  PieceFindings Run(bool afresh) && {
    if (HasTwinBranches()) {
      CheckBranches(afresh);
      return std::move(findings_);
    }
    const bool has_values = values_.size() == piece_.inputs.size();
    const bool has_run = has_values && Compare(values_, label_, /*chosen=*/false);
    if (!findings_.difference && !seen_) TryMadeUpInputs();
    const bool has_own_tolerance = checker_.terms_.rtol || checker_.terms_.atol;
    const bool is_new = !seen_ || !checker_.varied_forms_.contains(piece_.form);
    if (!findings_.difference && ran_ && piece_.independent && is_new && !has_own_tolerance) TryChosenValues();
    if (ran_ && piece_.independent) TryChangedRows();
    if (!findings_.difference && !seen_) findings_.unseen.push_back({piece_.outputs[0], why_unseen_, false, has_run});
    findings_.coverage = {.pieces = 1, .agreeing = seen_ ? 1 : 0};
    return std::move(findings_);
  }

 private:
  bool HasTwinBranches() const {
    const int first = OnlyIf(pair_.original());
    const int second = OnlyIf(pair_.rewritten());
    if (first < 0 || second < 0) return false;
    const std::string& condition = pair_.original().graph().node(first).input(0);
    return condition == pair_.rewritten().graph().node(second).input(0) &&
           std::ranges::count(piece_.inputs, condition) > 0;
  }

  void CheckBranches(bool afresh) {
    ++checker_.depth_;
    for (const char* name : {"then_branch", "else_branch"}) {
      ModelPair branch(checker_.terms_, pair_.original().WithBranch(OnlyIf(pair_.original()), name),
                       pair_.rewritten().WithBranch(OnlyIf(pair_.rewritten()), name));
      const Attempt expected = branch.RunOriginal(values_);
      const Attempt actual = expected.refusal ? expected : branch.RunRewritten(values_);
      const bool agree =
          !actual.refusal &&
          std::ranges::all_of(branch.Judge(values_, expected.outputs, actual.outputs, true), &ElementCheck::matches);
      branch.Unload();
      Cutter cutter(WithTakenBranches(branch.original()), WithTakenBranches(branch.rewritten()));
      PieceFindings inner = checker_.Check(branch, cutter, {Format("{}, in {}", label_, name), values_}, agree, afresh);
      for (const UnseenPiece& unseen : inner.unseen) findings_.unseen.emplace_back(unseen).in_branch = true;
      Add(findings_.coverage, inner.coverage);
      ++findings_.coverage.branches;
      findings_.difference = std::move(inner.difference);
      if (findings_.difference) break;
    }
    --checker_.depth_;
  }

  void Found(const std::string& value, std::string mismatch, const Feeds& inputs, const std::string& label) {
    findings_.difference = {value,  std::move(mismatch), label, pair_.original(), pair_.rewritten(),
                            inputs, pair_.is_random()};
    findings_.difference->is_chosen = &inputs != &values_;
  }

  // Returns whether both sides took the inputs.
  bool Compare(const Feeds& inputs, const std::string& label, bool chosen) {
    const Attempt expected = pair_.RunOriginal(inputs);
    const Attempt actual = expected.refusal ? expected : pair_.RunRewritten(inputs);
    if (actual.refusal) {
      why_unseen_ = actual.refusal->what();
      original_is_invalid_ = expected.refusal && expected.refusal->kind() == ErrorKind::kInvalid;
      const bool is_fault = !expected.refusal && actual.refusal->kind() == ErrorKind::kInvalid && (ran_ || !chosen);
      if (is_fault && !pair_.rewritten_is_refused()) {
        Found(piece_.outputs[0], "it is refused: " + why_unseen_, inputs, label);
      }
      return false;
    }
    ran_ = true;
    work_ = ElementsIn(inputs) + ElementsIn(expected.outputs);
    for (const ElementCheck& check : pair_.Judge(inputs, expected.outputs, actual.outputs, chosen)) {
      // Chosen values may leave a 16-bit float too few digits for a few elements, inside one kernel.
      const bool is_within_digits =
          chosen && IsHalf(pair_.RulesFor(check.name()).precision) && check.distance() < kFewDigits;
      if (check.matches() || is_within_digits) continue;
      Found(check.name(), check.Result().comparison.mismatch, inputs, label);
      findings_.difference->distance = check.distance();
      findings_.difference->overflows = check.overflows() && pair_.narrowed();
      return true;
    }
    if (const std::string name = chosen && pair_.narrowed() && label == ToString(ValueKind::kZeros)
                                     ? VanishedOutput(expected.outputs, actual.outputs)
                                     : "";
        !name.empty()) {
      Found(name, Format("it is 0, not {:.3g}", expected.outputs.at(name).DoubleAt(0)), inputs, label);
    }
    const auto says_something = [&](const std::string& output) {
      const bool is_always_empty =
          piece_.inputs.empty() || pair_.original().facts()[output].type.shape.element_count().Is(0);
      return expected.outputs.contains(output) && (is_always_empty || SaysSomething(expected.outputs.at(output)));
    };
    seen_ |= std::ranges::all_of(piece_.outputs, says_something);
    why_unseen_ = "it gives nothing but empty tensors and NaN";
    return true;
  }

  // With `size` for each dynamic dim that is empty or not known. No tensor if the facts say too little.
  Tensor MadeUp(const std::string& input, int64_t size, bool& is_fixed) {
    Tensor given = values_.contains(input) ? values_.at(input) : Tensor();
    if (given && given.element_count() > 0) return given;
    const Abstract& type = pair_.original().facts()[input].type;
    const Abstract& twin = pair_.rewritten().facts()[input].type;
    const Shape shape = Both(type.shape, twin.shape).value_or(type.shape);
    if (!IsCompute(type.dtype) || (!given && !shape.has_rank())) return {};
    Ints sizes = given ? given.sizes() : Ints(shape.rank());
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      const bool is_static = shape.has_rank() && shape.rank() == std::ssize(sizes) && shape[axis].is_static();
      if (is_static || sizes[axis] == 0) sizes[axis] = is_static ? shape[axis].size() : size;
      is_fixed &= is_static;
    }
    if (const std::optional<Dims>& elements = twin.elements ? twin.elements : type.elements) {
      is_fixed &= std::ranges::all_of(*elements, &Dim::is_static);
      return Filled(type.dtype, sizes, [&](int64_t i) {
        return static_cast<double>((*elements)[i].is_static() ? (*elements)[i].size() : size);
      });
    }
    is_fixed &= !IsInteger(type.dtype);
    return DrawTensor(IsInteger(type.dtype) ? ValueKind::kZeros : ValueKind::kPositive, type.dtype, sizes, {}, random_);
  }

  void TryMadeUpInputs() {
    for (const int64_t size : {3, 1}) {
      Feeds inputs;
      bool is_fixed = true;
      for (const std::string& input : piece_.inputs) {
        inputs[input] = MadeUp(input, size, is_fixed);
        if (!inputs[input]) return;
      }
      const bool ran_before = std::exchange(ran_, false);
      if (Compare(inputs, "made-up values", /*chosen=*/true)) {
        values_ = std::move(inputs);
        return;
      }
      ran_ = ran_before;
      // The original can never run this branch, so no run of it can differ.
      seen_ |= checker_.depth_ > 0 && values_.size() < inputs.size() && is_fixed && original_is_invalid_;
    }
  }

  void TryChangedRows() {
    for (const auto& [indices, row] : ChangedRows(pair_.original(), pair_.rewritten())) {
      if (findings_.difference) return;
      Feeds inputs = values_;
      for (const std::string& name : indices) {
        inputs[name] = Tensor::FromInts(inputs[name].dtype(), inputs[name].sizes(), {row});
      }
      Compare(inputs, Format("index {}", row), /*chosen=*/true);
    }
  }

  void TryChosenValues() {
    Strings varied;
    int64_t elements = 0;
    for (const std::string& input : piece_.inputs) {
      const ValueFact& fact = pair_.original().facts()[input];
      if (!fact.from_data || fact.from_layout || fact.is_parameter || !IsCompute(values_.at(input).dtype())) continue;
      varied.push_back(input);
      elements += values_.at(input).element_count();
    }
    if (elements == 0) return;
    std::set<double> numbers = pair_.original().Numbers();
    numbers.merge(pair_.rewritten().Numbers());
    const int64_t nodes = pair_.original().graph().node_size() + pair_.rewritten().graph().node_size();
    const int64_t work = work_ * (1 + nodes / 64) + pair_.original().ConstantElements() / 8;
    for (const ValueKind kind : KindsFor(work, elements, pair_.narrowed())) {
      Feeds inputs = values_;
      for (const std::string& input : varied) {
        inputs[input] =
            DrawTensor(kind, inputs[input].dtype(), inputs[input].sizes(), {numbers.begin(), numbers.end()}, random_);
      }
      Compare(inputs, ToString(kind), /*chosen=*/true);
      if (findings_.difference) return;
    }
    for (const std::string& input : work < 1 << 21 && !pair_.narrowed() ? varied : Strings()) {
      Feeds inputs = values_;
      Tensor& tensor = inputs.at(input);
      if (!IsInteger(tensor.dtype()) || ByteWidth(tensor.dtype()) == 1) continue;
      tensor = DrawTensor(ValueKind::kWideInteger, tensor.dtype(), tensor.sizes(), {}, random_);
      Compare(inputs, ToString(ValueKind::kWideInteger), /*chosen=*/true);
      if (findings_.difference) return;
    }
    checker_.varied_forms_.insert(piece_.form);
  }

  PieceChecker& checker_;
  const Piece& piece_;
  Feeds values_;
  std::string label_;
  ModelPair pair_;
  Random random_{1};
  PieceFindings findings_;
  bool ran_ = false;
  bool seen_ = false;
  bool original_is_invalid_ = false;
  int64_t work_ = 0;
  std::string why_unseen_ = "its inputs can't be had";
};

// Returns false if the difference stands.
bool PieceChecker::Merge(Cutter& cutter, const Piece& piece, const Difference& difference, bool outputs_agree) const {
  if (difference.overflows && !difference.is_chosen) return false;
  const bool means_other =
      outputs_agree && ((!difference.is_chosen && difference.distance > kFarApart) || terms_.rtol || terms_.atol);
  const bool goes_back = difference.is_chosen || terms_.has_halves;
  bool merged = false;
  for (const std::string& output : piece.outputs) {
    const bool is_end = std::ranges::count(cutter.original().outputs(), output) > 0;
    if (!is_end && piece.merges < (means_other ? kMergesForOtherMeaning : kMergesForwards)) {
      merged |= cutter.Join(output, piece.merges + 1);
    }
  }
  for (const std::string& input : piece.inputs) {
    if (goes_back && piece.merges < kMergesBackwards) merged |= cutter.Join(input, piece.merges + 1);
  }
  return merged;
}

PieceFindings PieceChecker::Check(ModelPair& models, Cutter& cutter, const Sample& sample, bool outputs_agree,
                                  bool afresh) {
  std::map<std::string, Difference> doubts;  // The first in each region that has been merged, by the value.
  std::set<std::string> agreed_now;
  std::set<std::string>& agreed = afresh ? agreed_now : agreed_keys_;
  while (true) {
    PieceFindings findings;
    std::vector<Piece> pieces = cutter.Pieces();
    std::map<std::string, int64_t> twins;
    const auto is_settled = [&](const Piece& piece) {
      if (!piece.identical && !agreed.contains(piece.key)) return twins[piece.key]++ > 0;
      Add(findings.coverage, {.pieces = 1, .identical = piece.identical ? 1 : 0, .agreeing = piece.identical ? 0 : 1});
      return true;
    };
    std::vector<Piece> open;
    std::vector<Strings> wanted;
    for (const Piece& piece : pieces) {
      if (!is_settled(piece)) wanted.push_back(open.emplace_back(piece).inputs);
    }
    ProbedSource original(terms_.host, cutter.original(), cutter.rewritten().facts());
    Probe values(original, models.InputsOf(models.original(), sample.inputs), std::move(wanted));
    bool merged = false;
    for (size_t i = 0; i < open.size(); ++i) {
      if (progress_ && depth_ == 0) progress_(i, open.size());
      const Piece& piece = open[i];
      PieceFindings own = Examination(*this, cutter, piece, values.At(i), sample.label).Run(afresh);
      if (own.difference) {
        for (const int index : piece.original.nodes) {
          for (const std::string& value : cutter.original().graph().node(index).output()) {
            if (doubts.contains(value) && !findings.difference) findings.difference = doubts.at(value);
          }
        }
        if (!findings.difference) findings.difference = own.difference;
        if (own.coverage.branches > 0 || !Merge(cutter, piece, *own.difference, outputs_agree)) {
          // It may still be the other half of a wrong cut that has just been joined.
          if (!merged) return findings;
        } else {
          doubts.try_emplace(own.difference->value, *findings.difference);
          merged = true;
        }
        findings.difference.reset();
        continue;
      }
      if (own.unseen.empty() && own.coverage.branches == 0) agreed.insert(piece.key);
      for (int64_t twin = 0; twin < twins[piece.key]; ++twin) Add(findings.coverage, own.coverage);
      findings.unseen.insert(findings.unseen.end(), own.unseen.begin(), own.unseen.end());
      for (const Piece& twin : pieces) {
        if (!own.unseen.empty() && twin.key == piece.key && twin.outputs != piece.outputs) {
          findings.unseen.emplace_back(own.unseen[0]).value = twin.outputs[0];
        }
      }
    }
    if (!merged) return findings;
  }
}

}  // namespace opexpand::inline internal
