# Decides. No CUDA header is on its include path. Each part compiles as one, around the heavy header that it needs.
shim_parts = {
    'configuring': files('config.cpp', 'config_file.cpp', 'config_limits.cpp', 'settings.cpp'),
    'storing': files(
        'files.cpp',
        'journal.cpp',
        'log.cpp',
        'neighbours.cpp',
        'report.cpp',
        'saved_text.cpp',
        'status.cpp',
        'table.cpp',
        'table_line.cpp',
    ),
    'deciding': files(
        'candidate.cpp',
        'cards.cpp',
        'decision.cpp',
        'dispatcher.cpp',
        'ops/attention.cpp',
        'ops/conv.cpp',
        'ops/eigh.cpp',
        'ops/facts.cpp',
        'ops/gemm.cpp',
        'ops/norm.cpp',
        'ops/pointwise.cpp',
        'ops/resample.cpp',
        'ops/signature.cpp',
        'ops/softmax.cpp',
        'pin.cpp',
        'rates.cpp',
        'slice.cpp',
        'trial_plan.cpp',
        'tuner.cpp',
        'verify.cpp',
    ),
}
shim_headers = declare_dependency(include_directories: root, dependencies: [fmt, threads])
shim_libraries = {}
foreach name, sources : shim_parts
    shim_libraries += {
        name: static_library(
            name,
            sources,
            dependencies: [shim_headers, json],
            gnu_symbol_visibility: 'inlineshidden',
            override_options: as_one,
        ),
    }
endforeach
shim_dep = declare_dependency(link_with: shim_libraries.values(), dependencies: shim_headers)
