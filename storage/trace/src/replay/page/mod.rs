//! The timeline as one page.
//!
//! A replay fills a [`Plot`], which goes into the page as JSON. The script draws it, and `model.js` describes it.

mod axis;
mod batches;
mod keys;
mod lane;
mod plot;

use plimsoll_engine::Result;

use self::plot::Plot;
use super::player::play;
use crate::Trace;

const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("model.js"),
    include_str!("view.js"),
    include_str!("hit.js"),
    include_str!("shapes.js"),
    include_str!("frame.js"),
    include_str!("draw.js"),
    include_str!("words.js"),
    include_str!("search.js"),
    include_str!("panel.js"),
    include_str!("input.js"),
);

impl Trace {
    /// One self-contained page with a timeline of the trace.
    ///
    /// Fails only if the trace is damaged.
    pub fn html(&self) -> Result<String> {
        let mut plot = Plot::default();
        let (scene, divergence) = play(self, &mut plot)?;
        let data = serde_json::to_string(&plot.finish(scene, divergence)).expect("a plot is plain data");
        // Only a `<` can end the element that holds the data, and JSON has that in strings alone.
        let data = data.replace('<', "\\u003c");
        Ok(format!(include_str!("page.html"), style = include_str!("page.css"), data = data, script = SCRIPT))
    }
}
