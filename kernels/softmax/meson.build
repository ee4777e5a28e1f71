kernel_sources += files('columns.cu', 'reference.cu', 'softmax.cu', 'staged.cu')
