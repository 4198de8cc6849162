//! Foreign keys that change rows, whether or not the server logs that.

mod alters;
mod following;
mod matching;
mod tangles;
