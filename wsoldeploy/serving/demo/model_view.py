"""The components that depend on the model alone: the Model tab, the description, and the controls' options."""

from wsoldeploy.inference.model_card import get_model_summary, read_card_file
from wsoldeploy.inference.model_file import ModelFile
from wsoldeploy.outputs.charts import plot_epoch_selection, plot_threshold_selection
from wsoldeploy.serving.demo.rendering import Updates, render_template
from wsoldeploy.serving.demo.uploads import RETENTION_SECONDS


def render_model_updates(model_file: ModelFile) -> Updates:
    manifest = model_file.manifest
    threshold, task = manifest.threshold, manifest.task
    summary = render_template(
        "model.html",
        manifest=manifest,
        summary=get_model_summary(model_file),
        threshold_chart=plot_threshold_selection(manifest),
        epoch_chart=plot_epoch_selection(manifest),
    )
    class_names = [name for name in manifest.classes if name != task.background_class]
    return {
        "about": {"value": render_template("about.html", manifest=manifest, retention_minutes=RETENTION_SECONDS // 60)},
        "model-summary": {"value": summary},
        "card": {"value": read_card_file(model_file)},
        "threshold": {
            "info": f"The model stores {threshold.value:g}, selected on {threshold.image_count} {task.target_name}."
        },
        "class-column": {"visible": bool(class_names)},
        "class": {"choices": [(name, name) for name in class_names]},
        "box-form": {"visible": task.target_type == "box"},
    }
