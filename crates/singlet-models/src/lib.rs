//! Models, data files and a trainer for Singlet.
