//! Properties whose value is one of a few names, most of them of Hadoop's Java classes.

use super::kinds::Kind;

const HADOOP_PACKAGE: &str = "org.apache.hadoop.";

/// A class of Hadoop's without its package. Any other name stays whole, and so matches nothing.
pub fn class_name(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix(HADOOP_PACKAGE).and_then(|rest| rest.rsplit('.').next()).unwrap_or(text)
}

macro_rules! choices {
    ($($kind:ident { $($variant:ident = $name:literal $(| $alias:literal)*),+ $(,)? })+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $kind {
            $($variant),+
        }

        impl Kind for $kind {
            type Value = Self;

            fn describe() -> String {
                format!("one of {}", [$($name),+].join(", "))
            }

            fn parse(text: &str) -> Option<Self> {
                let is = |name: &str| class_name(text).eq_ignore_ascii_case(name);
                $(if is($name) $(|| is($alias))* {
                    return Some(Self::$variant);
                })+
                None
            }

            fn advice(text: &str) -> String {
                let or_java = if text.contains('.') { "; `hadoop jar` runs other classes" } else { "" };
                format!("it must be {}{or_java}", Self::describe())
            }
        }
    )+};
}

choices! {
    InputFormat {
        Text = "TextInputFormat" | "text",
        KeyValue = "KeyValueTextInputFormat",
        NLine = "NLineInputFormat",
        Combine = "CombineTextInputFormat",
        SequenceFile = "SequenceFileAsTextInputFormat" | "sequence",
        Csv = "csv",
        Parquet = "parquet",
        WholeFile = "whole-file",
    }
    XmlReader { Xml = "StreamXmlRecordReader" | "StreamXmlRecord" }
    OutputFormat {
        Text = "TextOutputFormat" | "text",
        Null = "NullOutputFormat",
        SequenceFile = "SequenceFileOutputFormat" | "sequence",
        Csv = "csv",
        Excel = "excel",
        Parquet = "parquet",
    }
    Compression {
        Zlib = "DefaultCodec" | "DeflateCodec",
        Gzip = "GzipCodec" | "gzip",
        Bzip2 = "BZip2Codec" | "bzip2",
        Zstd = "ZStandardCodec" | "zstd",
        Snappy = "SnappyCodec" | "snappy",
        Lz4 = "Lz4Codec" | "lz4",
        Xz = "xz",
    }
    Partitioner { Hash = "HashPartitioner", KeyFields = "KeyFieldBasedPartitioner", TotalOrder = "TotalOrderPartitioner" }
    Comparator { Bytes = "Text$Comparator", KeyFields = "KeyFieldBasedComparator" }
    Protocol { Text = "text", RawBytes = "rawbytes", TypedBytes = "typedbytes" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_known_bare_or_in_any_of_hadoops_packages_but_in_no_other() {
        for name in ["NLineInputFormat", " org.apache.hadoop.mapred.lib.NLineInputFormat\r"] {
            assert_eq!(InputFormat::parse(name), Some(InputFormat::NLine));
        }
        assert_eq!(InputFormat::parse("com.example.NLineInputFormat"), None);
        assert_eq!(Compression::parse("org.apache.hadoop.io.compress.DeflateCodec"), Some(Compression::Zlib));
    }
}
