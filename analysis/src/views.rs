//! The statements that give DuckDB a view of each table, and the views that join them.

use std::io;

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::tables::TABLES;

const JOINS: [&str; 2] = [
    include_str!("../../python/gprofcollect/duckdb.sql"),
    include_str!("../../python/gprofcollect/views.sql"),
];

/// An error is one line that names the cause.
pub fn script(dataset: &Dataset) -> io::Result<String> {
    let root = std::path::absolute(dataset.root())?;
    let refusal = || {
        let cause = "which has a backslash or is not UTF-8; make a link to it, and name that";
        io::Error::other(format!("DuckDB cannot read the path {}, {cause}", root.display()))
    };
    let root = root.to_str().filter(|root| !root.contains('\\')).ok_or_else(refusal)?;
    let escapes = [("[", "[[]"), ("*", "[*]"), ("?", "[?]"), ("'", "''")];
    let folder = escapes.iter().fold(root.to_owned(), |text, (plain, escaped)| text.replace(plain, escaped));
    crate::health::check_footers(dataset)?;
    let mut script = String::new();
    for table in TABLES.iter().filter(|table| dataset.root().join(table.name).exists()) {
        let has = |name| table.columns.iter().any(|column| column.name == name);
        let end =
            if has("start_ns") && has("duration_ns") { ", start_ns + duration_ns AS end_ns" } else { "" };
        script += &format!(
            "CREATE VIEW {0} AS SELECT *{end} FROM read_parquet('{folder}/{0}/*.parquet', union_by_name = true, \
             hive_partitioning = false);\n",
            table.name
        );
    }
    Ok(script + &JOINS.join("\n"))
}
