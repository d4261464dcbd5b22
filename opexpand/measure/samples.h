// Inputs for a model: seeded ones that it should accept, or the user's from files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "opexpand/executor/executor.h"

namespace opexpand {

// Inputs for one run, and the outputs that they must give, by name, as far as the user knows them.
struct Sample {
  std::string label;
  Feeds inputs;
  Feeds expected;
};

// By the name of a dim of the model's inputs.
using DimSizes = std::map<std::string, int64_t>;

// The first seeded sample has a batch of 2 and gives each other dim a size of its own. The second has a batch of 1 and
// other dims that are all alike, for a model that needs some of them equal without saying so.
inline constexpr int kSeededSamples = 2;

// Completes `given`, whose shapes fix the dims that they name, as `sizes` does. Other dims get small sizes within the
// model's bounds. Floats are standard normal. Integers that index a table stay inside it, and masks, positions and
// lengths, known by their names, look like those of a padded batch. Inputs that have a default are left out. The same
// arguments give the same sample.
Sample SeededSample(const Model& model, int index = 0, DimSizes sizes = {}, Feeds given = {});

// Reads the input_N.pb of a folder in ONNX's test layout. A tensor with the name of one of the graph's inputs goes to
// that, and any other to the N-th. Also reads one sample in NumPy's files, as below.
Feeds ReadInputs(const Graph& graph, const std::string& folder);

// The inputs and any output_N.pb of the folder or, if it holds folders named test_data_set_N, of each of those.
// Or NumPy's files, alone or in a folder: each .npz is a sample, and so are the NAME.npy together.
std::vector<Sample> ReadSamples(const Graph& graph, const std::string& folder);

// Those of the tensors that the graph takes, with floats and integers converted to its own widths.
Feeds InputsFor(const Graph& graph, const Feeds& tensors);

// Throws unless the model takes these inputs, once floats and integers are converted to its own widths.
void CheckInputs(const Model& model, Feeds inputs);

}  // namespace opexpand
