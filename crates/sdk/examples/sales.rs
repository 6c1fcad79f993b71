//! Sums a column of CSV or Parquet by another: `sales --columns shop,cents -i sales.parquet -o totals`.

#[derive(serde::Deserialize)]
struct Sale {
    shop: String,
    cents: i64,
}

fn main() -> std::process::ExitCode {
    mr::Job::new("sales")
        .map(|sale: &Sale, out| out.emit(sale.shop.as_str(), &sale.cents))
        .fold(|total, cents| *total += cents)
        .reduce(|shop, cents, out: &mut mr::Output<str, i64>| out.emit(shop, &cents.sum()))
        .run()
}
