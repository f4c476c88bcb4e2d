"""A run's self-contained ``report.html``, and its ``run.json``."""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from omegaconf import OmegaConf

from pigi.experiments.report.machine import get_command_line, get_hardware, get_versions
from pigi.experiments.report.sections import Section, format_markup

REPORT_FILENAME = "report.html"


@dataclass
class Report:
    sections: list[Section] = field(default_factory=list)
    start_time: float = field(default_factory=time.time)

    def add_section(self, section: Section, directory: Path) -> None:
        """Append ``section`` and write its file now, so that a later failure does not lose it."""
        section.save(directory)
        self.sections.append(section)

    def write_files(self, directory: Path, title: str, summary: str, settings: dict[str, Any]) -> Path:
        run = {
            "command": get_command_line(),
            "started": time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(self.start_time)),
            "seconds": round(time.time() - self.start_time, 1),
            "hardware": get_hardware(),
            "versions": get_versions(),
            "settings": settings,
        }
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__name__, "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters.update(markup=format_markup, yaml=OmegaConf.to_yaml)
        page = templates.get_template("page.html").render(title=title, summary=summary, sections=self.sections, run=run)
        (directory / "run.json").write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
        (directory / REPORT_FILENAME).write_text(page, encoding="utf-8", errors="backslashreplace")
        return directory / REPORT_FILENAME
