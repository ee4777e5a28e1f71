kernel_sources += files('reference.cu', 'softmax.cu')
