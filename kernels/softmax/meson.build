kernel_sources += files('reference.cu', 'softmax.cu', 'staged.cu')
