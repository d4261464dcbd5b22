#include "opexpand/formats/graphviz.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/graphviz.hpp>

#include "opexpand/formats/graph_blocks.h"
#include "opexpand/ir/text.h"

namespace opexpand::inline internal {
namespace {

// Vertices and edges hold their DOT attributes.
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

// What a picture shows for a graph's nodes.
struct Sketch {
  Drawing drawing;
  std::map<NodeId, size_t> vertex_of;  // Several nodes may share one.
  std::set<NodeId> folded;             // Those of a repeat that are not of its first time.
  std::vector<std::pair<std::string, std::vector<size_t>>> frames;
  bool by_blocks = false;

  size_t AddBox(const std::string& text, bool on_cpu) {
    return add_vertex(
        Format("label={}{}", Quoted(on_cpu ? "CPU: " + text : text), on_cpu ? ", fillcolor=\"#f8b9b0\"" : ""), drawing);
  }
};

Sketch SketchNodes(const Graph& graph, const std::vector<bool>& on_cpu) {
  Sketch sketch;
  std::map<std::string, std::vector<size_t>> frames;
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    const size_t vertex = sketch.vertex_of[id] = sketch.AddBox(NodeText(graph, graph.node(id)), on_cpu[id]);
    if (const auto& origin = graph.node(id).origin)
      frames[Format("{}: {}", origin->op, origin->node)].push_back(vertex);
  }
  sketch.frames.assign(frames.begin(), frames.end());
  return sketch;
}

// The name of its last node, and its ops: the commonest first, but elementwise ones and moves after all others.
std::string BlockText(const Graph& graph, const std::vector<NodeId>& nodes) {
  constexpr size_t kOpsInLine = 4;
  constexpr size_t kMostOps = 8;
  std::map<std::string, std::pair<bool, int>> tally;
  for (const NodeId id : nodes) {
    const Operation& op = graph.node(id).op;
    auto& [stands_out, count] = tally[op.name()];
    stands_out = !op.Is(OpTrait::kMovesData) && !op.Is(OpTrait::kElementwise) && !op.Is(OpTrait::kReadsOnlyShape);
    ++count;
  }
  std::vector<std::pair<std::string, std::pair<bool, int>>> ops(tally.begin(), tally.end());
  std::ranges::stable_sort(ops, std::greater(), [](const auto& op) { return op.second; });
  const std::string last = graph.Label(graph.node(nodes.back()));
  std::string text = nodes.size() == 1 ? last : Format("{} nodes, up to {}", nodes.size(), last);
  for (size_t i = 0; i < std::min(ops.size(), kMostOps); ++i) {
    const int count = ops[i].second.second;
    text += Format("{}{}{}", i % kOpsInLine == 0 ? "\n" : ", ", count > 1 ? Format("{} ", count) : "", ops[i].first);
  }
  return ops.size() > kMostOps ? text + ", ..." : text;
}

Sketch SketchBlocks(const Graph& graph, const std::vector<bool>& on_cpu) {
  Sketch sketch = {.by_blocks = true};
  for (const BlockRun& run : DivideIntoBlocks(graph, on_cpu)) {
    std::vector<size_t> boxes;
    std::vector<size_t> vertices;  // For each node of one copy.
    for (const NodeBlock& block : run.blocks) {
      boxes.push_back(sketch.AddBox(BlockText(graph, block.nodes), block.marked));
      for (const NodeId id : block.nodes) vertices.push_back(sketch.vertex_of[id] = boxes.back());
    }
    for (const std::vector<NodeId>& copy : run.later_copies) {
      for (size_t i = 0; i < copy.size(); ++i) sketch.vertex_of[copy[i]] = vertices[i];
      sketch.folded.insert(copy.begin(), copy.end());
    }
    if (!run.later_copies.empty()) sketch.frames.emplace_back(Format("{} times", run.later_copies.size() + 1), boxes);
  }
  return sketch;
}

void Connect(const Graph& graph, Sketch& sketch) {
  Drawing& drawing = sketch.drawing;
  std::map<ValueId, size_t> sources;
  for (const auto& [id, vertex] : sketch.vertex_of) {
    for (const ValueId output : graph.node(id).outputs) sources[output] = vertex;
  }
  const auto add_terminal = [&](const std::string& name) {
    return add_vertex(Format("label={}, shape=ellipse, fillcolor=\"#ffe9b3\"", Quoted(name)), drawing);
  };
  std::set<std::pair<size_t, size_t>> connected;
  const auto connect = [&](ValueId value, size_t consumer) {
    if (!sources.contains(value)) return;
    if (sketch.by_blocks && (sources[value] == consumer || !connected.emplace(sources[value], consumer).second)) return;
    add_edge(sources[value], consumer, "label=" + Quoted(" " + ToString(graph.value(value).abstract.type())), drawing);
  };
  for (const GraphInput& input : graph.inputs) sources[input.value] = add_terminal(graph.value(input.value).name);
  for (const auto& [id, vertex] : sketch.vertex_of) {
    for (const ValueId operand : graph.node(id).Operands()) {
      // A later time of a repeat adds only the inputs of its own, such as a layer's cache.
      if (!sketch.folded.contains(id) || graph.value(operand).producer == kNoNode) connect(operand, vertex);
    }
  }
  for (const GraphOutput& output : graph.outputs) connect(output.value, add_terminal(output.name));
}

void WriteStyleAndFrames(const Sketch& sketch, const std::string& caption, std::ostream& out) {
  out << "graph [fontname=Helvetica, fontsize=12, ranksep=0.2, labeljust=l];\n"
         "node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", fillcolor=white, height=0.3];\n"
         "edge [fontname=Helvetica, fontsize=8, fontcolor=\"#555555\", arrowsize=0.6];\n";
  for (const auto& [title, vertices] : sketch.frames) {
    out << Format(
        "subgraph cluster_{} {{ label={}; style=\"rounded,filled\"; color=\"#7fa6d6\"; fillcolor=\"#e8f0fb\"; {}; }}\n",
        vertices[0], Quoted(title), Join(vertices, "; "));
  }
  if (!caption.empty()) out << Format("label={};\n", Quoted(caption));
}

}  // namespace

std::string GraphvizText(const Graph& graph, DrawingOptions options) {
  constexpr NodeId kMostNodes = 150;
  options.on_cpu.resize(graph.node_count());
  const bool by_blocks = !options.all_nodes && graph.node_count() > kMostNodes;
  Sketch sketch = by_blocks ? SketchBlocks(graph, options.on_cpu) : SketchNodes(graph, options.on_cpu);
  Connect(graph, sketch);
  const auto write_attributes = [&](std::ostream& out, auto element) { out << " [" << sketch.drawing[element] << "]"; };
  std::ostringstream text;
  text.imbue(std::locale::classic());
  boost::write_graphviz(text, sketch.drawing, write_attributes, write_attributes,
                        [&](std::ostream& out) { WriteStyleAndFrames(sketch, options.caption, out); });
  return text.str();
}

}  // namespace opexpand::inline internal
