"""Rebuild the public datasets that ship in datasets/, from their publishers' files."""

import argparse

from cinnpy.data.downloads import PUBLIC, download
from cinnpy.data.named import shipped


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", help="a folder or a server that stands in for GitHub")
    mirror = parser.parse_args().mirror
    for name, file in shipped().items():
        if name in PUBLIC:
            download(name, mirror).save(file)
            print(f"{file.name}: {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
