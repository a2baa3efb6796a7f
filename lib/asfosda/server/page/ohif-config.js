
// ASFOSDA's additions to the bundled configuration of OHIF.

// Without this, the MONAI Label panel looks for its server on port 8000 and over HTTP.
document.cookie = `MONAILABEL_SERVER_URL=${escape(location.origin)}/; path=/ohif`;

// In this build, "Export DICOM SEG" calls its command with no data source, so that it fails, and shows nothing.
window.config.extensions.push({
  id: "asfosda",
  onModeEnter({ commandsManager, servicesManager }) {
    const command = commandsManager.getCommand("storeSegmentation", "SEGMENTATION");
    if (!command || command.bundled) return;
    const show = (notice) => servicesManager.services.uiNotificationService.show({ duration: 15000, ...notice });
    const verdict = async (seg) => {
      const status = await fetch("/asfosda/status").then((reply) => reply.json()).catch(() => ({}));
      const unfinished = status.partial?.[[seg.ReferencedSeriesSequence].flat()[0]?.SeriesInstanceUID];
      if (unfinished) return { type: "warning", message: `It says nothing about ${unfinished.join(", ")}.` };
      return { type: "success", message: "Go on with Next Sample." };
    };
    command.bundled = command.commandFn;
    command.commandFn = async (options) => {
      try {
        const stored = await command.bundled({ dataSource: window.extensionManager.getActiveDataSource()[0], ...options });
        if (stored) show({ title: "The label is saved", ...(await verdict(stored)) });
        return stored;
      } catch (error) {
        const reason = /^\{"detail"/.test(error.response) ? JSON.parse(error.response).detail : error.message;
        show({ type: "error", title: "The label is NOT saved", message: reason });
      }
    };
  },
});
