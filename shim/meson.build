# Decides. No CUDA header is on its include path.
config_sources = files('config/config.cpp', 'config/config_file.cpp', 'config/config_limits.cpp', 'config/settings.cpp')
shim_sources = files(
    'call/call.cpp',
    'call/fields.cpp',
    'call/problem.cpp',
    'config/pin.cpp',
    'config/preset.cpp',
    'dispatch/candidate.cpp',
    'dispatch/dispatcher.cpp',
    'dispatch/selection.cpp',
    'dispatch/trial_plan.cpp',
    'dispatch/tuner.cpp',
    'dispatch/verify.cpp',
    'hardware/cards.cpp',
    'hardware/rates.cpp',
    'ops/conv.cpp',
    'ops/gemm.cpp',
    'store/journal.cpp',
    'store/neighbours.cpp',
    'store/report.cpp',
    'store/self_test.cpp',
    'store/status.cpp',
    'store/table.cpp',
    'store/table_line.cpp',
    'util/files.cpp',
    'util/log.cpp',
    'util/output_of.cpp',
    'util/text.cpp',
)
shim_headers = declare_dependency(include_directories: root, dependencies: [fmt, threads])
shim_libraries = {}
foreach name, sources : {'config': config_sources, 'shim': shim_sources}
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
