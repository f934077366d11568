//! Markdown tables, padded so that they read well on a terminal too.

use crate::figures::Figures;

/// The first row is the header.
pub fn markdown(rows: &[Vec<String>]) -> String {
    let columns = rows.first().map_or(0, Vec::len);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..columns).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let cells: Vec<_> = cells
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let rule = widths.iter().map(|width| "-".repeat(*width)).collect();
    let (header, body) = rows.split_at(rows.len().min(1));
    header.iter().chain([&rule]).chain(body).map(line).collect()
}

pub fn of_figures(figures: &Figures) -> String {
    let measures = figures.measures();
    let header = ["case"].iter().chain(&measures).map(ToString::to_string);
    let mut rows = vec![header.collect()];
    for case in figures.cases() {
        let cells = measures.iter().map(|measure| figures.get(case, measure));
        let cells = cells.map(|cell| cell.map(ToString::to_string).unwrap_or_default());
        rows.push([case.to_owned()].into_iter().chain(cells).collect());
    }
    markdown(&rows)
}
