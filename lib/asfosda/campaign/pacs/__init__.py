"""A campaign on a PACS. Its cohort is mirrored into a studies folder, and labels travel both ways as DICOM SEG."""
