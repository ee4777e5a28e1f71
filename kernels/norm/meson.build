kernel_sources += files('batch_norm.cu', 'norm.cu', 'reference.cu')
