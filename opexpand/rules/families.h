// The families of built-in rules, one for each source file.
#pragma once

#include "opexpand/expander/rule.h"

namespace opexpand::inline internal {

// They keep their op, so they go before the rules that expand it.
void AddAlternativeRules(RuleRegistry& rules);
void AddPlainFormRules(RuleRegistry& rules);

// Elementwise ops, reductions and data movement.
void AddArithmeticRules(RuleRegistry& rules);
void AddLogicRules(RuleRegistry& rules);
void AddActivationRules(RuleRegistry& rules);
void AddNormalizationRules(RuleRegistry& rules);
void AddReductionRules(RuleRegistry& rules);
void AddShapeRules(RuleRegistry& rules);
void AddMovementRules(RuleRegistry& rules);
void AddIndexingRules(RuleRegistry& rules);
void AddRankingPartRules(RuleRegistry& rules);
void AddPlainMovementRules(RuleRegistry& rules);

// Windows, sampling, sequences and linear algebra.
void AddWindowPartRules(RuleRegistry& rules);
void AddConvolutionRules(RuleRegistry& rules);
void AddPoolingRules(RuleRegistry& rules);
void AddResizeRules(RuleRegistry& rules);
void AddSamplingRules(RuleRegistry& rules);
void AddSignalRules(RuleRegistry& rules);
void AddRecurrentRules(RuleRegistry& rules);
void AddLinearAlgebraRules(RuleRegistry& rules);
void AddSelectionRules(RuleRegistry& rules);
void AddSuppressionRules(RuleRegistry& rules);
void AddControlFlowRules(RuleRegistry& rules);
void AddRandomRules(RuleRegistry& rules);

// They go after the rules that other families have for the same ops.
void AddSubstituteRules(RuleRegistry& rules);
void AddGuardRules(RuleRegistry& rules);

// Between ranks.
void AddCollectiveRules(RuleRegistry& rules);

// Attention, quantisation and ONNX Runtime's ops.
void AddAttentionRules(RuleRegistry& rules);
void AddQuantizationRules(RuleRegistry& rules);
void AddPackingRules(RuleRegistry& rules);
void AddBlockFormatRules(RuleRegistry& rules);
void AddOrtAttentionRules(RuleRegistry& rules);
void AddOrtGroupQueryRules(RuleRegistry& rules);
void AddOrtFusedRules(RuleRegistry& rules);
void AddOrtQuantizedRules(RuleRegistry& rules);
void AddOrtExpertRules(RuleRegistry& rules);
void AddOrtGatedRules(RuleRegistry& rules);
void AddOrtTwinRules(RuleRegistry& rules);
void AddQuantizedUnitRules(RuleRegistry& rules);

// The custom ops of OpenMMLab's exporters.
void AddOpenMmLabRules(RuleRegistry& rules);

}  // namespace opexpand::inline internal
