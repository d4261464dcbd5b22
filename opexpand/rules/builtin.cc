#include "opexpand/rules/builtin.h"

#include "opexpand/rules/families.h"

namespace opexpand::inline internal {

void RegisterBuiltinRules(RuleRegistry& rules) {
  rules.SetOpset(kNewestOpset);
  AddAlternativeRules(rules);
  AddPlainFormRules(rules);

  // Elementwise ops, reductions and data movement.
  AddArithmeticRules(rules);
  AddLogicRules(rules);
  AddActivationRules(rules);
  AddNormalizationRules(rules);
  AddReductionRules(rules);
  AddShapeRules(rules);
  AddMovementRules(rules);
  AddIndexingRules(rules);
  AddPlainMovementRules(rules);
  AddRankingPartRules(rules);

  // Windows, sampling, sequences and linear algebra.
  AddWindowPartRules(rules);
  AddConvolutionRules(rules);
  AddPoolingRules(rules);
  AddResizeRules(rules);
  AddSamplingRules(rules);
  AddSignalRules(rules);
  AddRecurrentRules(rules);
  AddLinearAlgebraRules(rules);
  AddSelectionRules(rules);
  AddSuppressionRules(rules);
  AddControlFlowRules(rules);
  AddRandomRules(rules);

  // Between ranks.
  AddCollectiveRules(rules);

  // Attention, quantisation and ONNX Runtime's ops.
  AddAttentionRules(rules);
  AddQuantizationRules(rules);
  AddPackingRules(rules);
  AddBlockFormatRules(rules);
  AddOrtAttentionRules(rules);
  AddOrtGroupQueryRules(rules);
  AddOrtFusedRules(rules);
  AddOrtQuantizedRules(rules);
  AddOrtExpertRules(rules);
  AddOrtGatedRules(rules);
  AddOrtTwinRules(rules);
  AddQuantizedUnitRules(rules);

  AddOpenMmLabRules(rules);

  AddSubstituteRules(rules);
  AddGuardRules(rules);
  rules.SetOpset(kBaseOpset);
  for (const std::string& op : rules.Ops()) {
    const OpSignature& signature = *rules.ops().Get(op);
    if (!signature.standard && !signature.domain.empty() && signature.domain != "opexpand") rules.MakeProvisional(op);
  }
}

}  // namespace opexpand::inline internal
