#!/usr/bin/env bash
# Checks that includes follow the layering in docs/architecture.md. Public headers are checked as part of their module.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each line is `module | its headers in include/gpt2 | the modules that it may include`, lowest layer first.
# Every module may include util.
layers='
util        | array error index_list types value |
kernels     | |
io          | | kernels
loader      | config | kernels io
tokenizer   | tokenizer | io loader
hub         | hub | io loader tokenizer
weights     | | kernels loader
model       | component hooks kv_cache model parameters | kernels loader weights
engine      | engine | kernels loader tokenizer weights model
dataset     | corpus document | io tokenizer model
generation  | generate sampler | kernels io loader tokenizer weights model engine dataset
scoring     | predict score | loader tokenizer model engine dataset
activations | activations | loader tokenizer model engine dataset generation
interpret   | atlas contrast edits experiment neuron provenance | io loader tokenizer model engine dataset activations
output      | report table | io loader tokenizer model engine dataset generation scoring activations interpret
bench       | | loader tokenizer model engine generation scoring output
commands    | gpt2 | io loader tokenizer hub model engine dataset generation scoring activations interpret output bench
server      | | io loader tokenizer engine generation output commands
cli         | | io hub dataset interpret output commands server
python      | | io model output commands'

grep -rnE '^#include ["<]' include src | awk -v layers="${layers//$'\n'/;}" '
  function get_module(path, parts) {
    sub(/^(src|include)\//, "", path)
    split(path, parts, "[/.]")
    return parts[1] == "gpt2" ? header_module[parts[2]] : parts[1]
  }
  function report(message) { print $1 ":" $2 ": " message; status = 1 }
  BEGIN {
    line_count = split(layers, lines, ";")
    for (i = 2; i <= line_count; i++) {
      split(lines[i], columns, " *[|] *")
      module = columns[1]
      for (j = split(columns[2], names, " "); j > 0; j--) header_module[names[j]] = module
      is_module[module] = 1
      for (j = split(columns[3] " util " module, names, " "); j > 0; j--) {
        if (!(names[j] in is_module)) { print module " may not depend on the later module " names[j]; status = 1 }
        is_allowed[module, names[j]] = 1
      }
    }
    FS = ":"
  }
  {
    match($3, /["<][^">]*/)
    header = substr($3, RSTART + 1, RLENGTH - 1)
    module = get_module($1)
    if (!(module in is_module)) report("add this file to the table in scripts/check_includes.sh")
    else if (header ~ /\.cpp$/) report("a source file may not be included")
    else if ($3 ~ /^#include </) {
      if (header ~ /^(spdlog|CLI|iostream)/ && module != "cli") report("only cli may include " header)
      if (header ~ /^httplib/ && module != "server") report("only server may include " header)
      if (header ~ /^curl/ && module != "hub") report("only hub may include " header)
    } else if ($1 ~ /^include/ && header !~ /^gpt2\//) report("a public header may not include " header)
    else if (header != "html_assets.hpp" && !((module, get_module(header)) in is_allowed))
      report(module " may not include " header)
  }
  END { exit status }' >&2
