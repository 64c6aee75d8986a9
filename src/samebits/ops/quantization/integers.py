"""Quantised tensors have no reproducible kernels, and some ops hide theirs in composites."""

from samebits.ops.define.declare import refuse_composites

refuse_composites(
    """_choose_qparams_per_tensor choose_qparams_optimized _rowwise_prune _saturate_weight_to_fp16
    _wrapped_linear_prepack _wrapped_quantized_linear_prepacked fbgemm_linear_fp16_weight
    fbgemm_linear_fp16_weight_fp32_activation fbgemm_linear_int8_weight
    fbgemm_linear_int8_weight_fp32_activation fbgemm_linear_quantize_weight
    fbgemm_pack_gemm_matrix_fp16 fbgemm_pack_quantized_matrix fbgemm_pack_quantized_matrix.KN
    quantized_gru_cell quantized_lstm_cell quantized_rnn_relu_cell quantized_rnn_tanh_cell""",
    "quantisation",
)
