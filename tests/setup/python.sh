#!/usr/bin/env bash
# Makes a Python environment with the packages that a file lists: `python.sh FOLDER REQUIREMENTS`.
set -euo pipefail

folder=$1 requirements=$2
# A copy of the list marks a finished install, and shows when the list has changed.
! cmp --silent "$requirements" "$folder/.installed" || exit 0

echo "Installing the packages in $requirements from PyPI into $folder"
python3 -m venv "$folder"
"$folder/bin/pip" install --quiet --disable-pip-version-check -r "$requirements"
cp "$requirements" "$folder/.installed"
