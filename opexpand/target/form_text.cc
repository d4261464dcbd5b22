#include "opexpand/target/form_text.h"

#include <algorithm>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

std::string TypeText(const Abstract& value) {
  if (!value.shape.has_rank()) return Format("{}[...]", value.dtype);
  Strings dims;
  for (const Dim& dim : value.shape.dims()) dims.push_back(dim.is_static() ? Format("{}", dim.size()) : "?");
  return Format("{}[{}]", value.dtype, Join(dims, ","));
}

std::string OperandText(const Abstract* value) {
  constexpr int64_t kMostShown = 8;
  if (value == nullptr) return "none";
  if (!value->constant) return TypeText(*value);
  const Tensor& tensor = value->constant;
  if (!IsCompute(tensor.dtype()) || tensor.element_count() > kMostShown) return "const " + TypeText(*value);
  Strings elements;
  for (int64_t i = 0; i < tensor.element_count(); ++i) {
    elements.push_back(IsFloat(tensor.dtype()) ? Format("{:g}", tensor.DoubleAt(i)) : Format("{}", tensor.IntAt(i)));
  }
  return Format("const {} {{{}}}", TypeText(*value), Join(elements));
}

}  // namespace

std::string FormText(const Call& call) {
  Strings attributes;
  for (const auto& [name, value] : call.op.attributes()) attributes.push_back(Format("{} = {}", name, value));
  std::ranges::sort(attributes);
  Strings inputs;
  for (const Abstract* input : call.inputs) inputs.push_back(OperandText(input));
  Strings outputs;
  for (const Abstract* output : call.outputs) outputs.push_back(output != nullptr ? TypeText(*output) : "none");
  std::string text = Format("{}{}({}) -> {}", call.op.name(), attributes.empty() ? "" : "<" + Join(attributes) + ">",
                            Join(inputs), Join(outputs));
  std::ranges::replace_if(text, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

}  // namespace opexpand::inline internal
