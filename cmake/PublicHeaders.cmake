# The headers that are installed. Any other is internal, and no header here may include one;
# the test `layout` sees to that.
set(OPEXPAND_PUBLIC_HEADERS
    accuracy/report.h
    backends/report.h
    distributed/transport.h distributed/world.h
    emitter/emitter.h emitter/helpers.h emitter/value.h
    executor/executor.h
    expander/context.h expander/lower.h expander/pattern.h expander/rewriter.h expander/rule.h
    formats/model_file.h formats/tensor_file.h
    infer/broadcast.h infer/collectives.h infer/cpp_infer.h infer/expander_infer.h infer/promotion.h
    ir/abstract.h ir/attribute.h ir/chain.h ir/dim.h ir/dispatch.h ir/dtype.h ir/error.h ir/graph.h ir/half.h
    ir/interruption.h ir/interval.h ir/model.h
    ir/operation.h ir/order.h ir/shape.h ir/signature.h ir/tensor.h ir/text.h ir/traits.h
    kernels/kernel.h
    loops/parallel.h loops/sized_kernel.h
    measure/compare.h measure/samples.h
    opexpand.h
    passes/fuse.h passes/pass.h passes/rewrite.h
    precision/report.h
    quantize/report.h
    runtime/ort_session.h
    surgery/request.h
    target/op_limits.h target/quantization_scheme.h target/target.h
    testing/rule_tester.h
    toolkit/plugin.h toolkit/reports.h toolkit/requests.h toolkit/toolkit.h
    toolkit/version.h
    verify/verify.h)
