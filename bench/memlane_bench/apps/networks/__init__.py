"""The two image networks, as ONNX graphs that are built from published or seeded weights.

That needs no torch, whose wheels bring gigabytes of CUDA libraries.
"""

CLASSES = 1000
MODULES = ("onnxruntime", "onnx", "huggingface_hub", "safetensors", "PIL", "skimage")
