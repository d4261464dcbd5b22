#include "opexpand/toolkit/command_text.h"

#include <algorithm>
#include <cctype>

#include "opexpand/formats/file.h"

namespace opexpand::inline internal {
namespace {

std::string Quoted(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return (c < 0x80 && std::isalnum(c) != 0) ||
           std::string_view("_-./=,:+@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  // A terminal would obey a control character, so it is spelt as a POSIX shell reads it within $'...'.
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
  std::string text = "'";
  for (const char c : word) {
    text += c == '\'' ? "'\\''" : is_control(c) ? Format("'$'\\x{:02x}''", static_cast<int>(c)) : std::string(1, c);
  }
  return text + "'";
}

class Words {
 public:
  void Add(std::string_view option, const std::string& value) {
    words_.push_back(Format("{}{}{}", option, value.starts_with('-') ? "=" : " ", Quoted(value)));
  }
  void AddEach(std::string_view option, const Strings& values) {
    for (const std::string& value : values) Add(option, value);
  }
  void AddIf(bool condition, std::string flag) {
    if (condition) words_.push_back(std::move(flag));
  }

  void Add(const SurgeryRequest& surgery) {
    if (!surgery.then.empty()) Add("--then", surgery.then);
    for (const auto& [output, input] : surgery.connect) Add("--connect", Format("{}={}", output, input));
    if (!surgery.batch.empty()) Add("--batch", surgery.batch);
    AddEach("--pixels", surgery.pixels);
    if (!surgery.mean.empty()) Add("--mean", Join(surgery.mean, ","));
    if (!surgery.std_dev.empty()) Add("--std", Join(surgery.std_dev, ","));
    AddIf(surgery.bgr, "--bgr");
  }

  void Add(const ModelPreparation& preparation) {
    for (const auto& [name, bounds] : preparation.dims) {
      Add("--dim", bounds.min == bounds.max ? Format("{}={}", name, bounds.min)
                                            : Format("{}={}:{}", name, bounds.min, bounds.max));
    }
    for (const auto& [name, sizes] : preparation.shapes) Add("--shape", Format("{}={}", name, Join(sizes, ",")));
    for (const auto& [name, tensor, text] : preparation.constants) {
      Add("--const", text || tensor ? name + "=" + text.value_or("VALUE") : name);
    }
    AddIf(preparation.const_defaults, "--const-defaults");
    AddEach("--from", preparation.from);
    AddEach("--to", preparation.to);
    Add(preparation.surgery);
    if (preparation.pad_nms) Add("--pad-nms", Format("{}", *preparation.pad_nms));
    for (const auto& [from, to] : preparation.conversions) Add("--convert", Format("{}={}", from, to));
    if (!preparation.range_inputs.empty()) Add("--inputs", preparation.range_inputs);
    for (const InputValue& value : preparation.range_values) Add("-i", value.name + "=" + value.text.value_or("FILE"));
  }

  std::string Text() const { return Join(words_, " "); }

 private:
  Strings words_;
};

}  // namespace

std::string OptionsText(const Cure& cure) {
  Words words;
  words.Add(cure.preparation);
  if (cure.cache) words.Add("--cache", Format("{}", *cure.cache));
  if (cure.opset) words.Add("--opset", Format("{}", *cure.opset));
  words.AddIf(cure.allow_approximate, "--allow-approximate");
  words.AddIf(cure.split, "--split");
  return words.Text();
}

std::string GuessesText(const ModelPreparation& given, const Cure& cure) {
  Cure guessed = {{.dims = cure.preparation.dims, .shapes = cure.preparation.shapes}};
  std::erase_if(guessed.preparation.dims, [&](const auto& dim) { return std::ranges::count(given.dims, dim) > 0; });
  std::erase_if(guessed.preparation.shapes,
                [&](const auto& shape) { return std::ranges::count(given.shapes, shape) > 0; });
  return OptionsText(guessed);
}

std::string KeepText(const std::string& op) { return "--keep " + Quoted(op); }

std::string CommandText(const Toolkit& toolkit, const std::string& model, const CheckRequest& request,
                        const Cure& cure) {
  Words words;
  words.Add("-o", cure.split ? "parts" : cure.cache ? "decoder" : "rewritten.onnx");
  words.Add("--target", request.target);
  for (const std::string& file : toolkit.loaded_files()) {
    const bool has_rules = HasExtension(file, ".onnx") || HasExtension(file, ".onnxtxt") || HasExtension(file, ".py");
    words.Add(has_rules ? "--rules" : "--plugin", file);
  }
  words.AddEach("--expand", request.expand);
  words.AddEach("--keep", request.keep);
  words.AddIf(request.implicit_casts, "--implicit-casts");
  words.AddIf(request.simplify, "--simplify");
  words.AddIf(!OptionsText(cure).empty(), OptionsText(cure));
  return Format("opexpand rewrite {} {}",
                Quoted(model.empty()            ? "MODEL"
                       : model.starts_with('-') ? "./" + model
                                                : model),
                words.Text());
}

}  // namespace opexpand::inline internal
