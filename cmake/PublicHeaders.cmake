# The headers that are installed, and that later versions keep working. Any other is internal, and no header here may
# include one; the test `layout` sees to that.
set(OPEXPAND_PUBLIC_HEADERS
    backends/report.h
    distributed/transport.h distributed/world.h
    emitter/emitter.h emitter/helpers.h emitter/value.h
    executor/executor.h
    expander/context.h expander/lower.h expander/pattern.h expander/rewriter.h expander/rule.h
    formats/model_file.h formats/tensor_file.h
    infer/broadcast.h infer/collectives.h infer/cpp_infer.h infer/expander_infer.h infer/promotion.h
    ir/abstract.h ir/attribute.h ir/chain.h ir/dim.h ir/dispatch.h ir/dtype.h ir/error.h ir/graph.h ir/half.h
    ir/interruption.h ir/model.h
    ir/operation.h ir/order.h ir/shape.h ir/signature.h ir/tensor.h ir/text.h ir/traits.h
    kernels/kernel.h
    loops/parallel.h loops/sized_kernel.h
    opexpand.h
    passes/convert.h passes/fuse.h passes/pass.h passes/prepare.h passes/rewrite.h
    target/op_limits.h target/target.h
    testing/rule_tester.h
    toolkit/assessment.h toolkit/picture.h toolkit/plugin.h toolkit/reports.h toolkit/requests.h toolkit/toolkit.h
    toolkit/version.h
    verify/compare.h verify/inputs.h verify/ort_session.h verify/verify.h
    # These forward from the paths of version 0.1.
    expander/convert.h expander/fuse.h expander/op_limits.h expander/prepare.h expander/rewrite.h expander/target.h
    kernels/parallel.h kernels/transport.h kernels/world.h verify/rule_tester.h)
