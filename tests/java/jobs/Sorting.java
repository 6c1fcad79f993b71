package jobs;

import java.io.DataInput;
import java.io.DataOutput;
import java.io.IOException;
import java.util.Arrays;
import java.util.Locale;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.BytesWritable;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.MapWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.io.WritableComparable;
import org.apache.hadoop.io.WritableComparator;
import org.apache.hadoop.io.serializer.JavaSerialization;
import org.apache.hadoop.io.serializer.JavaSerializationComparator;
import org.apache.hadoop.io.serializer.WritableSerialization;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.MarkableIterator;
import org.apache.hadoop.mapreduce.Partitioner;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.partition.TotalOrderPartitioner;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** Keys, comparators, partitioners and combiners. */
public final class Sorting {
    private Sorting() {
    }

    static void wordCount(Case given) throws Exception {
        Job job = given.wordCount(3);
        job.setCombinerClass(IntSumReducer.class);
        given.run(job);
    }

    static void spills(Case given) throws Exception {
        given.conf.setInt("mapreduce.task.io.sort.mb", 1);
        given.conf.setInt("mapreduce.task.io.sort.factor", 2);
        given.conf.setBoolean("mapreduce.map.output.compress", true);
        Job job = given.over("text", Text.class, Text.class, 2);
        job.setMapperClass(Widen.class);
        job.setReducerClass(Digest.class);
        given.run(job);
    }

    public static class Widen extends Mapper<LongWritable, Text, Text, Text> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            for (String word : value.toString().split(" ")) {
                char[] filler = new char[(word.hashCode() & 0x7fff) % 700];
                Arrays.fill(filler, 'x');
                context.write(new Text(word + key.get() % 7), new Text(new String(filler) + key));
            }
        }
    }

    public static class Digest extends Reducer<Text, Text, Text, Text> {
        @Override
        protected void reduce(Text key, Iterable<Text> values, Context context)
                throws IOException, InterruptedException {
            long sum = 0;
            for (Text value : values) {
                sum += value.hashCode();
            }
            context.write(key, new Text(Long.toString(sum)));
        }
    }

    static void secondarySort(Case given) throws Exception {
        Job job = given.over("sales", Sale.class, IntWritable.class, 2);
        job.setMapperClass(ToSale.class);
        job.setPartitionerClass(ByShop.class);
        job.setGroupingComparatorClass(SameShop.class);
        job.setReducerClass(ListAmounts.class);
        given.run(job);
    }

    public static class Sale implements WritableComparable<Sale> {
        private String shop;
        private int amount;

        @Override
        public void write(DataOutput out) throws IOException {
            out.writeUTF(shop);
            out.writeInt(amount);
        }

        @Override
        public void readFields(DataInput in) throws IOException {
            shop = in.readUTF();
            amount = in.readInt();
        }

        @Override
        public int compareTo(Sale other) {
            return shop.equals(other.shop) ? Integer.compare(other.amount, amount) : shop.compareTo(other.shop);
        }
    }

    public static class ByShop extends Partitioner<Sale, IntWritable> {
        @Override
        public int getPartition(Sale key, IntWritable value, int partitions) {
            return (key.shop.hashCode() & Integer.MAX_VALUE) % partitions;
        }
    }

    public static class SameShop extends WritableComparator {
        public SameShop() {
            super(Sale.class, true);
        }

        @Override
        @SuppressWarnings("rawtypes")
        public int compare(WritableComparable one, WritableComparable other) {
            return ((Sale) one).shop.compareTo(((Sale) other).shop);
        }
    }

    public static class ToSale extends Mapper<LongWritable, Text, Sale, IntWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            Sale sale = new Sale();
            sale.shop = value.toString().split("\t")[0];
            sale.amount = Integer.parseInt(value.toString().split("\t")[1]);
            context.write(sale, new IntWritable(sale.amount));
        }
    }

    public static class ListAmounts extends Reducer<Sale, IntWritable, Text, Text> {
        @Override
        protected void reduce(Sale key, Iterable<IntWritable> values, Context context)
                throws IOException, InterruptedException {
            StringBuilder all = new StringBuilder();
            values.forEach(amount -> all.append(amount).append('=').append(key.amount).append(' '));
            context.write(new Text(key.shop), new Text(all.toString()));
        }
    }

    static void ignoringCase(Case given) throws Exception {
        Job job = given.wordCount(1);
        job.setSortComparatorClass(IgnoreCase.class);
        job.setCombinerClass(IntSumReducer.class);
        job.setReducerClass(Lower.class);
        given.run(job);
    }

    public static class IgnoreCase extends WritableComparator {
        public IgnoreCase() {
            super(Text.class, true);
        }

        @Override
        @SuppressWarnings("rawtypes")
        public int compare(WritableComparable one, WritableComparable other) {
            return other.toString().compareToIgnoreCase(one.toString());
        }
    }

    public static class Lower extends Reducer<Text, IntWritable, Text, IntWritable> {
        @Override
        protected void reduce(Text key, Iterable<IntWritable> values, Context context)
                throws IOException, InterruptedException {
            int sum = 0;
            for (IntWritable value : values) {
                sum += value.get();
            }
            context.write(new Text(key.toString().toLowerCase(Locale.ROOT)), new IntWritable(sum));
        }
    }

    static void numbers(Case given) throws Exception {
        for (boolean isDecreasing : new boolean[] {false, true}) {
            Job job = given.over("sales", LongWritable.class, NullWritable.class, 1);
            job.setMapperClass(ToNumber.class);
            job.setSortComparatorClass(isDecreasing ? LongWritable.DecreasingComparator.class : LongWritable.Comparator.class);
            FileOutputFormat.setOutputPath(job, new Path(given.out, "decreasing-" + isDecreasing));
            given.run(job);
        }
    }

    public static class ToNumber extends Mapper<LongWritable, Text, LongWritable, NullWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            long amount = Long.parseLong(value.toString().split("\t")[1]);
            context.write(new LongWritable(amount << key.get() % 60), NullWritable.get());
        }
    }

    static void bytesAndMaps(Case given) throws Exception {
        Job job = given.over("sales", BytesWritable.class, MapWritable.class, 2);
        job.setMapperClass(ToBytes.class);
        job.setReducerClass(Twice.class);
        given.run(job);
    }

    public static class ToBytes extends Mapper<LongWritable, Text, BytesWritable, MapWritable> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            Sale sale = new Sale();
            sale.shop = "";
            sale.amount = value.getLength();
            MapWritable map = new MapWritable();
            map.put(NullWritable.get(), sale);
            context.write(new BytesWritable(Arrays.copyOf(new byte[] {(byte) key.get()}, value.getLength() % 3)), map);
        }
    }

    public static class Twice extends Reducer<BytesWritable, MapWritable, BytesWritable, IntWritable> {
        @Override
        protected void reduce(BytesWritable key, Iterable<MapWritable> values, Context context)
                throws IOException, InterruptedException {
            MarkableIterator<MapWritable> marked = new MarkableIterator<>(values.iterator());
            int sum = 0;
            marked.mark();
            for (int pass = 0; pass < 2; pass++) {
                while (marked.hasNext()) {
                    sum += ((Sale) marked.next().get(NullWritable.get())).amount;
                }
                marked.reset();
            }
            context.write(key, new IntWritable(sum));
        }
    }

    static void javaSerialization(Case given) throws Exception {
        given.conf.setStrings("io.serializations", WritableSerialization.class.getName(), JavaSerialization.class.getName());
        Job job = given.over("sales", String.class, Long.class, 1);
        job.setMapperClass(ToObjects.class);
        job.setSortComparatorClass(JavaSerializationComparator.class);
        given.run(job);
    }

    public static class ToObjects extends Mapper<LongWritable, Text, String, Long> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            context.write(value.toString(), (long) value.getLength());
        }
    }

    static void totalOrder(Case given) throws Exception {
        // Like TeraSort, it writes in its output before it submits.
        Path cuts = new Path(given.out, "_cuts");
        try (SequenceFile.Writer writer = SequenceFile.createWriter(given.conf, SequenceFile.Writer.file(cuts),
                SequenceFile.Writer.keyClass(Text.class), SequenceFile.Writer.valueClass(NullWritable.class))) {
            writer.append(new Text("a"), NullWritable.get());
            writer.append(new Text("w3"), NullWritable.get());
        }
        TotalOrderPartitioner.setPartitionFile(given.conf, cuts);
        Job job = given.wordCount(3);
        job.setPartitionerClass(TotalOrderPartitioner.class);
        job.setOutputFormatClass(Outputs.IntoAnyFolder.class);
        given.run(job);
        cuts.getFileSystem(given.conf).delete(cuts, false);
    }

    /** Only for mr: Hadoop leaves this order to chance. */
    static void inputOrder(Case given) throws Exception {
        given.conf.setInt(FileInputFormat.SPLIT_MAXSIZE, 3000);
        given.conf.setInt("mapreduce.task.io.sort.factor", 3);
        Job job = given.over("sales", Text.class, Text.class, 1);
        job.setMapperClass(AllEqual.class);
        job.setSortComparatorClass(IgnoreCase.class);
        job.setReducerClass(Values.class);
        given.run(job);
    }

    public static class AllEqual extends Mapper<LongWritable, Text, Text, Text> {
        @Override
        protected void map(LongWritable key, Text value, Context context) throws IOException, InterruptedException {
            context.write(new Text(key.get() % 3 == 0 ? "k" : "K"), value);
        }
    }

    public static class Values extends Reducer<Text, Text, Text, NullWritable> {
        @Override
        protected void reduce(Text key, Iterable<Text> values, Context context)
                throws IOException, InterruptedException {
            for (Text value : values) {
                context.write(value, NullWritable.get());
            }
        }
    }
}
