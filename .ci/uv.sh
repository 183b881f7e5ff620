# Source this in the checkout, to have .venv's uv take its packages from where pip would. uv reads none of pip's settings.
pip_setting() { .venv/bin/pip config get "global.$1" 2>/dev/null || true; }

index=${PIP_INDEX_URL:-$(pip_setting index-url)}
links=${PIP_FIND_LINKS:-$(pip_setting find-links)}
[ -z "$index" ] || export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$index}"
[ -z "$links" ] || export UV_FIND_LINKS="${UV_FIND_LINKS:-$(echo $links | tr ' ' ,)}"
export UV_HTTP_TIMEOUT="${UV_HTTP_TIMEOUT:-${PIP_DEFAULT_TIMEOUT:-60}}"
