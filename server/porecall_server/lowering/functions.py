"""Names of the layers that ONNX lacks. A model file defines each as a function of plain operators.

ONNX Runtime runs those definitions, and the int8 lowering puts a kernel in their place.
"""

DOMAIN = "porecall"
TRANSFORMER_LAYER = "TransformerLayer"
#: By whether the layer runs in reverse.
FACTORISED_LSTM = "FactorisedLstm", "ReverseFactorisedLstm"
#: The int64 tensor that tells a transformer how many samples of its segments are not padding. A
#: stored graph has one length, that of its input. One for each segment of a batch will also do.
SEGMENT_SAMPLES = "segment_samples"
