#include "opexpand/formats/graphviz.h"

#include <map>
#include <sstream>

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/graphviz.hpp>

#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

// Vertices and edges hold their DOT attributes. The first vertices are the graph's nodes.
using Drawing = boost::adjacency_list<boost::vecS, boost::vecS, boost::bidirectionalS, std::string, std::string>;

// Graphviz fails on a long label, reads HTML's entities, and hands on what XML forbids: control characters and bytes
// that are not UTF-8. Those are shown as escapes.
std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 500;
  const std::string escaped = Format("{:?}", text.substr(0, kLongest));
  std::string quoted;
  for (size_t at = 0; at < escaped.size(); ++at) {
    if (escaped[at] == '\\') {
      const bool means_the_same = std::string_view("\\\"n").find(escaped[++at]) != std::string_view::npos;
      quoted += means_the_same ? "\\" : "\\\\";
    }
    quoted += escaped[at];
    if (escaped[at] == '&') quoted += "amp;";
  }
  return quoted;
}

std::string ConstantText(const Tensor& tensor) {
  constexpr int64_t kMostElements = 4;
  if (!IsCompute(tensor.dtype()) || tensor.element_count() > kMostElements) {
    return Format("{}[{}]", tensor.dtype(), Join(tensor.sizes(), ","));
  }
  Strings elements;
  for (const double element : tensor.ToDoubles()) elements.push_back(Format("{:.4g}", element));
  return tensor.rank() == 0 ? elements[0] : Format("[{}]", Join(elements));
}

// "Relu", or with constant operands "Mul(_, 0.5)".
std::string NodeText(const Graph& graph, const Node& node) {
  Strings operands;
  bool any_constant = false;
  for (const ValueId input : node.inputs) {
    const Tensor constant = input == kNoValue ? Tensor() : graph.value(input).abstract.constant;
    operands.push_back(constant ? ConstantText(constant) : "_");
    any_constant = any_constant || constant;
  }
  return any_constant ? Format("{}({})", node.op.name(), Join(operands)) : node.op.name();
}

Drawing Draw(const Graph& graph) {
  Drawing drawing;
  std::map<ValueId, size_t> sources;
  for (const Node& node : graph.nodes()) {
    const size_t vertex = add_vertex("label=" + Quoted(NodeText(graph, node)), drawing);
    for (const ValueId output : node.outputs) sources[output] = vertex;
  }
  const auto add_terminal = [&](const std::string& name) {
    return add_vertex(Format("label={}, shape=ellipse, fillcolor=\"#ffe9b3\"", Quoted(name)), drawing);
  };
  const auto connect = [&](ValueId value, size_t consumer) {
    if (!sources.contains(value)) return;
    add_edge(sources[value], consumer, "label=" + Quoted(" " + ToString(graph.value(value).abstract.type())), drawing);
  };
  for (const GraphInput& input : graph.inputs) sources[input.value] = add_terminal(graph.value(input.value).name);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    for (const ValueId operand : graph.node(id).Operands()) connect(operand, id);
  }
  for (const GraphOutput& output : graph.outputs) connect(output.value, add_terminal(output.name));
  return drawing;
}

void WriteStyleAndBoxes(const Graph& graph, std::ostream& out) {
  out << "graph [fontname=Helvetica, fontsize=12, ranksep=0.2, labeljust=l];\n"
         "node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", fillcolor=white, height=0.3];\n"
         "edge [fontname=Helvetica, fontsize=8, fontcolor=\"#555555\", arrowsize=0.6];\n";
  std::map<std::string, std::vector<NodeId>> boxes;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (const auto& origin = graph.node(id).origin) boxes[Format("{}: {}", origin->op, origin->node)].push_back(id);
  }
  for (const auto& [title, nodes] : boxes) {
    out << Format(
        "subgraph cluster_{} {{ label={}; style=\"rounded,filled\"; color=\"#7fa6d6\"; fillcolor=\"#e8f0fb\"; {}; }}\n",
        nodes[0], Quoted(title), Join(nodes, "; "));
  }
}

}  // namespace

std::string GraphvizText(const Graph& graph) {
  const Drawing drawing = Draw(graph);
  const auto write_attributes = [&](std::ostream& out, auto element) { out << " [" << drawing[element] << "]"; };
  std::ostringstream text;
  text.imbue(std::locale::classic());
  boost::write_graphviz(text, drawing, write_attributes, write_attributes,
                        [&](std::ostream& out) { WriteStyleAndBoxes(graph, out); });
  return text.str();
}

}  // namespace opexpand::inline internal
