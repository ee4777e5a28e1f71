"""python runtimes.py onnxruntime|ctranslate2 MODEL: prints a sentence encoder's last hidden state on the GPU, as JSON.

The model is all-MiniLM-L6-v2 in that runtime's format. Neither runtime's process has torch.
"""

import json
import sys

import numpy as np

#: "the quick brown fox jumps over the lazy dog" twelve times, between BERT's two marks; and in reverse.
WORDS = [1996, 4248, 2829, 4419, 14523, 2058, 1996, 13971, 3899] * 12
TOKENS = [[101, *WORDS, 102], [101, *WORDS[::-1], 102]] * 2


def convolution(session_of):
    from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(0)
    weight, x = (random.standard_normal(shape, np.float32) for shape in ((64, 32, 3, 3), (2, 32, 56, 56)))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    graph = helper.make_graph([node], "conv", *ends, [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return session_of(model.SerializeToString()).run(None, {"x": x})[0][:, ::8]


def with_onnxruntime(path):
    import onnxruntime

    def session_of(model):
        session = onnxruntime.InferenceSession(model, providers=[("CUDAExecutionProvider", {"use_tf32": 0})])
        assert "CUDAExecutionProvider" in session.get_providers()
        return session

    onnxruntime.preload_dlls()
    ids = np.array(TOKENS)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return {"encoder": session_of(path).run(None, inputs)[0], "convolution": convolution(session_of)}


def with_ctranslate2(path):
    sys.modules["torch"] = sys.modules["transformers"] = None  # its converters would import them
    import ctranslate2

    def encoded(dtype):
        output = ctranslate2.Encoder(path, device="cuda", compute_type=dtype).forward_batch(TOKENS)
        return np.array(output.last_hidden_state.to(ctranslate2.DataType.float32).to_device(ctranslate2.Device.cpu))

    return {dtype: encoded(dtype) for dtype in ("float16", "float32")}


results = {"onnxruntime": with_onnxruntime, "ctranslate2": with_ctranslate2}[sys.argv[1]](sys.argv[2])
print(json.dumps({name: values.astype(float).ravel().tolist() for name, values in results.items()}))
