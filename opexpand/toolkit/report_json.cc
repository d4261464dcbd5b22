// Gives the reports to scripts. docs/cli.md has the fields.
#include <array>
#include <map>

#include <nlohmann/json.hpp>

#include "opexpand/formats/chain_folder.h"
#include "opexpand/ir/walk.h"
#include "opexpand/toolkit/reports.h"
#include "opexpand/toolkit/wording.h"

namespace opexpand {
namespace {

using Json = nlohmann::ordered_json;

Json DecisionJson(const Decision& decision) {
  Json json = {{"op", decision.op},
               {"why_illegal", decision.why_illegal},
               {"outcome", Word(decision.outcome)},
               {"rules", decision.rules},
               {"attempts", Json::array()}};
  for (const auto& [rule, failure] : decision.attempts) {
    json["attempts"].push_back({{"rule", rule}, {"failure", failure}});
  }
  return json;
}

Json Header(const Rewritten& rewritten, const std::string& target) {
  Json json = {{"target", target},
               {"opset", rewritten.model.opset},
               {"warnings", rewritten.warnings},
               {"fusions", Json::array()}};
  for (const Fusion& fusion : rewritten.fusions) {
    json["fusions"].push_back({{"pattern", fusion.pattern}, {"nodes", fusion.nodes}});
  }
  return json;
}

Json BackendJson(const BackendReport& report) {
  constexpr auto kOutcomes = std::to_array<const char*>({"right", "taken", "wrong", "rejected"});
  Json on_cpu = Json::array();
  for (const auto& [op, name] : report.on_cpu) on_cpu.push_back({{"op", op}, {"name", name}});
  Strings compiled;
  for (const CompiledFile& file : report.compiled) compiled.push_back(file.name);
  return {{"name", report.backend},
          {"outcome", kOutcomes.at(static_cast<size_t>(report.outcome))},
          {"fault", report.fault},
          {"precision", report.precision},
          {"reference", report.reference},
          {"samples", report.samples},
          {"largest_error", report.largest_error},
          {"on_cpu", on_cpu},
          {"knows_placement", report.knows_placement},
          {"compiled", compiled},
          {"notes", report.notes},
          {"questions", report.questions},
          {"cached_questions", report.cached_questions},
          {"seconds", report.seconds},
          {"lessons", report.lessons},
          {"smallest_part", report.smallest_part},
          {"smallest_fault", report.smallest_fault},
          {"saved_failure", report.saved_failure}};
}

Json ArithmeticJson(const ArithmeticReport& report) {
  return {{"type", ToString(report.dtype)},
          {"remedies", report.remedies},
          {"samples", report.samples},
          {"given", report.are_given},
          {"snr_db", report.snr_db ? Json(*report.snr_db) : Json()},
          {"assumption", report.assumption},
          {"faults", report.faults},
          {"notes", report.notes}};
}

Json OutputsJson(const std::vector<OutputAccuracy>& outputs) {
  Json json = Json::array();
  for (const auto& [name, snr, cosine, agreement] : outputs) {
    json.push_back({{"name", name}, {"snr_db", snr}, {"cosine", cosine}, {"agreement", agreement}});
  }
  return json;
}

Json QuantizationJson(const QuantizationReport& report) {
  Json json = {{"accepted", report.accepted()},
               {"given_samples", report.given_samples},
               {"calibration_samples", report.calibration_samples},
               {"held_out_samples", report.held_out_samples},
               {"outputs", OutputsJson(report.outputs)},
               {"work", Json::object()},
               {"steps", Json::array()},
               {"widened", Json::array()}};
  for (const auto& [bits, share] : report.work) json["work"][Format("{}", bits)] = share;
  for (const auto& [name, before, after, kept] : report.steps) {
    json["steps"].push_back({{"name", name}, {"before_db", before}, {"after_db", after}, {"kept", kept}});
  }
  for (const auto& [name, gain] : report.widened) json["widened"].push_back({{"name", name}, {"gain_db", gain}});
  return json;
}

template <class Report>
void AddGraphs(const Report& report, Json& json) {
  for (const auto& [file, own] : report.graphs) json["graphs"][file] = Json::parse(ToJson(own));
}

// Names in a model need not be UTF-8.
std::string Text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

}  // namespace

std::string ToJson(const AccuracyReport& report) {
  Json json = {{"reference", report.reference},
               {"runner", report.runner},
               {"samples", report.samples},
               {"accepted", report.accepted()},
               {"outputs", OutputsJson(report.outputs)},
               {"layers", Json::array()},
               {"notes", report.notes}};
  for (const auto& [name, op, depth, own, total] : report.layers) {
    json["layers"].push_back(
        {{"name", name}, {"op", op}, {"depth", depth}, {"own_snr_db", own}, {"total_snr_db", total}});
  }
  return Text(json);
}

std::string ToJson(const CheckReport& report) {
  const Assessment& assessment = report.assessment;
  Json json = Header(assessment.rewritten, report.target);
  json["notes"] = report.notes;
  if (report.backend) json["backend"] = BackendJson(*report.backend);
  if (report.arithmetic) json["arithmetic"] = ArithmeticJson(*report.arithmetic);
  json["illegal_nodes"] = assessment.rewritten.decisions.size();
  json["blocked_nodes"] = assessment.blocked_nodes;
  json["projected_nodes"] = assessment.rewritten.model.graph.node_count();
  json["projected_bytes"] = assessment.projected_bytes;
  json["causes"] = Json::array();
  for (const Cause& cause : report.causes) {
    json["causes"].push_back(
        {{"what", cause.what}, {"count", cause.nodes.size()}, {"advice", cause.advice}, {"nodes", cause.nodes}});
  }
  json["command"] = report.command;
  json["guesses"] = report.guesses;
  AddGraphs(report, json);
  json["findings"] = Json::array();
  for (const auto& [decision, nodes, advice] : assessment.findings) {
    Json& entry = json["findings"].emplace_back(DecisionJson(decision));
    entry["advice"] = advice;
    entry["count"] = nodes.size();
    entry["nodes"] = nodes;
  }
  return Text(json);
}

std::string ToJson(const RewriteReport& report) {
  const Rewritten& rewritten = report.rewritten;
  std::map<std::string, std::vector<const Node*>> by_source;
  ForEachNode(rewritten.model.graph, [&](const Graph&, const Node& node) {
    if (node.origin) by_source[node.origin->node].push_back(&node);
  });
  Json json = Header(rewritten, report.target);
  json["nodes"] = Json::array();
  for (const Decision& decision : rewritten.decisions) {
    Json& entry = json["nodes"].emplace_back(Json{{"name", decision.node}});
    entry.update(DecisionJson(decision));
    entry["became"] = Json::array();
    for (const Node* node : by_source[decision.node]) {
      entry["became"].push_back({{"name", node->name}, {"op", node->op.name()}});
    }
  }
  if (report.verification) json["verification"] = Json::parse(ToJson(*report.verification));
  if (report.backend) json["backend"] = BackendJson(*report.backend);
  if (report.arithmetic) json["arithmetic"] = ArithmeticJson(*report.arithmetic);
  for (size_t index = 0, answer = 0; report.chain && index < report.chain->parts.size(); ++index) {
    const auto& [model, on_target, share] = report.chain->parts[index];
    Json& part = json["parts"].emplace_back(Json{{"file", PartFile(*report.chain, index)},
                                                 {"runs_on", on_target ? "target" : "cpu"},
                                                 {"nodes", model.graph.node_count()},
                                                 {"share", share}});
    if (on_target && answer < report.part_backends.size()) {
      part["backend"] = BackendJson(report.part_backends[answer++]);
    }
  }
  if (report.quantization) json["quantization"] = QuantizationJson(*report.quantization);
  AddGraphs(report, json);
  json["kept_wide"] = Json::array();
  for (const auto& [name, op, why] : report.kept_wide) {
    json["kept_wide"].push_back({{"name", name}, {"op", op}, {"why", why}});
  }
  json["keep_in_float32"] = report.keep_in_float32;
  return Text(json);
}

std::string ToJson(const BenchReport& report) {
  return Format(R"({{"median_us": {:.3f}, "min_us": {:.3f}, "p90_us": {:.3f}, "runs": {}}})",
                report.median_seconds * 1e6, report.min_seconds * 1e6, report.p90_seconds * 1e6, report.runs);
}

}  // namespace opexpand
