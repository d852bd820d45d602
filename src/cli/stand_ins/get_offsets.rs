//! `kafka-get-offsets`.

use clap::Args;

use super::connection::ToolConnection;
use super::topic_pattern;
use crate::cli::output::CliResult;
use crate::client::topic_name;
use crate::types::Isolation;

#[derive(Debug, Args)]
pub struct GetOffsets {
    /// A name or a regular expression
    #[arg(long, default_value = ".*")]
    topic: String,
    /// Only these partitions, with commas between them
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// latest or -1, earliest or -2, or milliseconds since 1970
    #[arg(long, default_value = "latest", value_parser = parse_time, allow_negative_numbers = true)]
    time: i64,
    /// Leave out the internal topics
    #[arg(long)]
    exclude_internal_topics: bool,
    #[command(flatten)]
    connect: ToolConnection,
}

/// Returns the timestamp of a ListOffsets request.
fn parse_time(text: &str) -> Result<i64, &'static str> {
    match (text, text.parse()) {
        ("latest", _) => Ok(-1),
        ("earliest", _) => Ok(-2),
        (_, Ok(time @ -2..)) => Ok(time),
        _ => Err("write latest, earliest, or milliseconds since 1970"),
    }
}

impl GetOffsets {
    pub fn run(self) -> CliResult {
        let pattern = topic_pattern(&self.topic)?;
        self.connect.run(async |cluster, output| {
            let mut partitions = Vec::new();
            for topic in &cluster.all_metadata().await?.topics {
                if pattern.is_match(topic_name(topic)) && !(self.exclude_internal_topics && topic.is_internal)
                {
                    let indexes = topic.partitions.iter().map(|it| it.partition_index);
                    let chosen =
                        indexes.filter(|it| self.partitions.is_empty() || self.partitions.contains(it));
                    partitions.extend(chosen.map(|index| (topic_name(topic).to_owned(), index)));
                }
            }
            if partitions.is_empty() {
                return Err("Could not match any topic-partitions with the specified filters"
                    .to_owned()
                    .into());
            }
            let list =
                async || cluster.list_offsets(&partitions, self.time, Isolation::ReadUncommitted).await;
            let mut found = cluster.retry(list).await?.into_iter().filter(|(_, offset)| *offset >= 0);
            found.try_for_each(|((topic, index), offset)| {
                output.line(format_args!("{topic}:{index}:{offset}"))
            })
        })
    }
}
