//! What an operator does to a whole scope or a whole store. These take a [`crate::store::Site`], and no
//! route leads to them.

pub mod doctor;
pub mod purge;
pub mod rotate;
pub mod scopes;
pub mod transfer;
