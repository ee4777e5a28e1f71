kernel_sources += files('activation.cu', 'reference.cu', 'resample.cu')
