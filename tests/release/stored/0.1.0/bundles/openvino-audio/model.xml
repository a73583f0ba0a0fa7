<?xml version='1.0' encoding='utf-8'?>
<net name="onnx_Frontend_IR" version="11">
<layers>
<layer id="0" name="wave" type="Parameter" version="opset1">
<data shape="1,64" element_type="f32" />
<output>
<port id="0" precision="FP32" names="wave">
<dim>1</dim>
<dim>64</dim>
</port>
</output>
</layer>
<layer id="1" name="scores/constant" type="Const" version="opset1">
<data element_type="f32" shape="64, 3" offset="0" size="768" />
<output>
<port id="0" precision="FP32" names="scores/constant">
<dim>64</dim>
<dim>3</dim>
</port>
</output>
</layer>
<layer id="2" name="scores_1/WithoutBiases" type="MatMul" version="opset1">
<data transpose_a="false" transpose_b="false" />
<input>
<port id="0" precision="FP32">
<dim>1</dim>
<dim>64</dim>
</port>
<port id="1" precision="FP32">
<dim>64</dim>
<dim>3</dim>
</port>
</input>
<output>
<port id="2" precision="FP32">
<dim>1</dim>
<dim>3</dim>
</port>
</output>
</layer>
<layer id="3" name="Constant_4" type="Const" version="opset1">
<data element_type="f32" shape="" offset="768" size="4" />
<output>
<port id="0" precision="FP32" />
</output>
</layer>
<layer id="4" name="Multiply_7" type="Multiply" version="opset1">
<data auto_broadcast="numpy" />
<input>
<port id="0" precision="FP32">
<dim>1</dim>
<dim>3</dim>
</port>
<port id="1" precision="FP32" />
</input>
<output>
<port id="2" precision="FP32">
<dim>1</dim>
<dim>3</dim>
</port>
</output>
</layer>
<layer id="5" name="Multiply_8" type="Const" version="opset1">
<data element_type="f32" shape="3" offset="772" size="12" />
<output>
<port id="0" precision="FP32">
<dim>3</dim>
</port>
</output>
</layer>
<layer id="6" name="scores" type="Add" version="opset1">
<data auto_broadcast="numpy" />
<input>
<port id="0" precision="FP32">
<dim>1</dim>
<dim>3</dim>
</port>
<port id="1" precision="FP32">
<dim>3</dim>
</port>
</input>
<output>
<port id="2" precision="FP32" names="scores">
<dim>1</dim>
<dim>3</dim>
</port>
</output>
</layer>
<layer id="7" name="scores/sink_port_0" type="Result" version="opset1" output_names="scores">
<input>
<port id="0" precision="FP32">
<dim>1</dim>
<dim>3</dim>
</port>
</input>
</layer>
</layers>
<edges>
<edge from-layer="0" from-port="0" to-layer="2" to-port="0" />
<edge from-layer="1" from-port="0" to-layer="2" to-port="1" />
<edge from-layer="2" from-port="2" to-layer="4" to-port="0" />
<edge from-layer="3" from-port="0" to-layer="4" to-port="1" />
<edge from-layer="4" from-port="2" to-layer="6" to-port="0" />
<edge from-layer="5" from-port="0" to-layer="6" to-port="1" />
<edge from-layer="6" from-port="2" to-layer="7" to-port="0" />
</edges>
<rt_info>
<info name="OpenVINO Runtime" value="2026.5.1-23908-ab249a03430-releases/2026/5.1" />
</rt_info>
</net>