"""DICOM studies: their files, frames and series. Importing a module of this package loads pydicom."""
