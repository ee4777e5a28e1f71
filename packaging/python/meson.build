# The files of python/. That folder has no meson.build, since build/python is the staged package.
python_root = meson.project_source_root() / 'python'
stage = files('stage.py')
adapter_files = []
foreach name : [
    'cmpshim/__init__.py',
    'cmpshim/_core.py',
    'cmpshim/_torch/__init__.py',
    'cmpshim/_torch/_activations.py',
    'cmpshim/_torch/_adapter.py',
    'cmpshim/_torch/_attention.py',
    'cmpshim/_torch/_attention_back_ends.py',
    'cmpshim/_torch/_convolutions.py',
    'cmpshim/_torch/_eigh.py',
    'cmpshim/_torch/_hooks.py',
    'cmpshim/_torch/_norms.py',
    'cmpshim/_torch/_override.py',
    'cmpshim/_torch/_plans.py',
    'cmpshim/_torch/_resample.py',
    'cmpshim/_torch/_untraced.py',
    'cmpshim/_tune/__init__.py',
    'cmpshim/_tune/__main__.py',
    'cmpshim/_tune/driver.py',
    'cmpshim/_tune/gemm.py',
    'cmpshim/_tune/libraries.py',
    'cmpshim/_tune/problem.py',
    'cmpshim/_tune/pytorch.py',
    'cmpshim/presets/anima.csv',
    'cmpshim/presets/benchmark.csv',
    'cmpshim/presets/flux.csv',
    'cmpshim/presets/llm.csv',
    'cmpshim/presets/sdxl.csv',
    'cmpshim/presets/wan.csv',
    'cmpshim/py.typed',
    'cmpshim_adapter-1.dist-info/METADATA',
    'cmpshim_adapter-1.dist-info/entry_points.txt',
]
    adapter_files += files(python_root / name)
    install_data(python_root / name, install_dir: home / 'python' / import('fs').parent(name))
endforeach
