"""A MkDocs hook that lays the site out as the repository is, so that the same links work in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, set_exclusions

ROOT = Path(__file__).parents[1]
PUBLISHED = ("*.md", "docs/*.*", "docs/images/*", "examples/*.py", "bench/README.md", "bench/results/*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the theme's files and the published ones. By itself, MkDocs would take `docs/` as the root."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [
        path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))
    ]
    pages = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    set_exclusions(pages, config)
    return Files([*theme, *pages])
