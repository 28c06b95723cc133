"""The ops that ONNX needs beyond the core ones. None of them imports onnx.

Unless its docstring says otherwise, an op has the inputs and attributes of its ONNX namesake.
"""
