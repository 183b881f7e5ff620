"""The default CPU runtime: OpenVINO graphs built straight from config.json and safetensors."""
