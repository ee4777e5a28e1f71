rewriting_test_sources = files('cache_test.cpp', 'threads_test.cpp')

corpus = [self_test_image]
foreach name : ['functions', 'patterns']
    corpus += custom_target(input: 'corpus' / name + '.cu', output: name + '.fatbin', command: for_every_chip)
endforeach
