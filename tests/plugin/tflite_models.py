"""Build small TFLite models without TensorFlow. Importing this skips a test that lacks the extra."""

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")
tflite = pytest.importorskip("tflite")
flatbuffers = pytest.importorskip("flatbuffers")

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU, RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


class Model:
    """Tensors are their positions. `q` is a quantization: (scale, zero point[, axis])."""

    def __init__(self, parent=None):
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.random = np.random.RandomState(0)
        if parent:
            self.tables = parent.tables
        else:
            buffers = [table("Buffer")]
            self.tables = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=buffers)
        self.number = len(self.tables.subgraphs)
        self.tables.subgraphs.append(self.graph)

    def tensor(self, name, shape, dtype="float32", q=None):
        kind = getattr(schema.TensorType, dtype.upper())
        tensor = table("Tensor", name=name, shape=[abs(size) for size in shape], type=kind)
        if -1 in shape:
            tensor.shapeSignature = list(shape)
        if q:
            scale, zero, axis = (*q, 0)[:3]
            tensor.quantization = table(
                "QuantizationParameters",
                scale=np.ravel(scale).tolist(),
                zeroPoint=[zero] * np.size(scale),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, name, shape, dtype="float32", q=None):
        self.graph.inputs.append(self.tensor(name, shape, dtype, q))
        return self.graph.inputs[-1]

    def constant(self, values, dtype="int32", q=None, name=None):
        array = np.asarray(values, dtype)
        index = self.tensor(name, array.shape, dtype, q)
        self.graph.tensors[index].buffer = len(self.tables.buffers)
        self.tables.buffers.append(table("Buffer", data=np.frombuffer(array.tobytes(), "uint8")))
        return index

    def weight(self, name, shape, dtype="float32", q=None):
        """With values that are the same on every machine."""
        values = self.random.randint(-127, 128, shape)
        values = values / 128 if "float" in dtype else values + 127 * (dtype == "uint8")
        return self.constant(values, dtype, q, name)

    def op(self, kind, *operands, options=None, dtype="float32", q=None, shape=(), **fields):
        """`options` names the table of the `fields`. A list as `dtype` gives a list of results."""
        code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        self.tables.operatorCodes.append(
            table(
                "OperatorCode",
                builtinCode=code,
                deprecatedBuiltinCode=min(code, 127),
                customCode=kind if code == schema.BuiltinOperator.CUSTOM else None,
            )
        )
        results = [
            self.tensor(f"{kind.lower()}_{len(self.graph.tensors)}", shape, each, q)
            for each in (dtype if isinstance(dtype, list) else [dtype])
        ]
        op = table("Operator", inputs=list(operands), outputs=results)
        op.opcodeIndex = len(self.tables.operatorCodes) - 1
        if options:
            op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            op.builtinOptions = table(f"{options}Options", **fields)
        self.graph.operators.append(op)
        return results if isinstance(dtype, list) else results[0]

    def signature(self, **inputs):
        maps = [table("TensorMap", name=name, tensorIndex=index) for name, index in inputs.items()]
        self.tables.signatureDefs = [table("SignatureDef", signatureKey="serve", inputs=maps)]

    def body(self, *outputs):
        """Ends a graph that another one calls, and gives its number."""
        self.graph.outputs = list(outputs)
        return self.number

    def pack(self, *outputs):
        """With the shapes as they were given."""
        self.body(*outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.tables.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def done(self, *outputs):
        """The file's bytes. LiteRT works out the shapes that were not given."""
        kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = litert.Interpreter(
            model_content=self.pack(*outputs), experimental_op_resolver_type=kernels
        )
        interpreter.allocate_tensors()
        for tensor, details in zip(
            self.graph.tensors, interpreter.get_tensor_details(), strict=False
        ):
            tensor.shape = tensor.shape or details["shape"].tolist()
        return self.pack(*outputs)


def unary(kind, shape=(3, 4), **how):
    m = Model()
    return m.done(m.op(kind, m.input("x", shape), **how))


def conv(m, x, w, b, kind="CONV_2D", stride=1, **how):
    options = "Conv2D" if kind == "CONV_2D" else "DepthwiseConv2D"
    return m.op(kind, x, w, b, options=options, strideH=stride, strideW=stride, **how)


def dense(m, x, w, b=-1, **how):
    return m.op("FULLY_CONNECTED", x, w, b, options="FullyConnected", **how)


def pool(m, kind, x, size=2, **how):
    sizes = dict.fromkeys(("filterHeight", "filterWidth"), size)
    return m.op(kind, x, options="Pool2D", strideH=2, strideW=2, **sizes, **how)


def nms(m, most=5):
    """Gives the boxes and the results. The scores are an input too."""
    boxes, scores = m.input("boxes", (6, 4)), m.input("scores", (6,))
    limits = m.constant(most), m.constant(0.5, "float32"), m.constant(0.25, "float32")
    return boxes, m.op("NON_MAX_SUPPRESSION_V4", boxes, scores, *limits, dtype=["int32"] * 2)


BOXES = np.array([[0, 0, 1, 1], [0, 0, 1, 1.125], [2, 2, 3, 3]] * 2, "float32")
BOXES[3:] += 4
SCORES = np.array([0.5, 0.875, 0.75, 0.125, 0.0625, 0.625], "float32")
