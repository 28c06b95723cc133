"""Every case that is known not to pass, with the reason. One that starts to pass fails the run."""

STRINGS = "strings are not supported"

# ONNX's node tests, by a pattern for their names. These must be refused with an MlcError.
ONNX_REFUSED = {
    r"test_(string_|strnormalizer_|regex_full_match_|equal_string|.*_strings?(_|$))": STRINGS,
    r"test_tfidfvectorizer_": "TfIdfVectorizer is a text operator",
    r"test_ai_onnx_ml_": "the ML domain is not supported",
    r"test_(adagrad|adam|momentum|nesterov_momentum)": "the training domain is not supported",
    r"test_image_decoder_": "mlc has no image codecs",
    r"test_dequantize_?packed": "GGUF's block formats are not supported",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the case counts the overhang of ceil_mode in the divisor, and ONNX Runtime does not"
    ),
}
# These give other values than expected, on the backend before the colon.
ONNX_DIFFERENT = {
    r"\w+:test_bernoulli": "it expects one particular random stream",
    "native:test_dft_inverse_opset19": "where the result is 0, it expects NumPy's rounding error",
}
