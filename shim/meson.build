# Decides. No CUDA header is on its include path.
shim_sources = files(
    'candidate.cpp',
    'cards.cpp',
    'config.cpp',
    'config_file.cpp',
    'decision.cpp',
    'dispatcher.cpp',
    'files.cpp',
    'log.cpp',
    'ops/conv.cpp',
    'ops/facts.cpp',
    'ops/gemm.cpp',
    'pin.cpp',
    'rates.cpp',
    'report.cpp',
    'settings.cpp',
    'table.cpp',
    'tuner.cpp',
    'verify.cpp',
)
shim = static_library(
    'shim',
    shim_sources,
    include_directories: root,
    dependencies: [fmt, json, threads],
    gnu_symbol_visibility: 'inlineshidden',
)
shim_dep = declare_dependency(link_with: shim, include_directories: root, dependencies: [fmt, threads])
