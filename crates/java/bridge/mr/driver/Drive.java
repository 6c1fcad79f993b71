package mr.driver;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import mr.Json;
import org.apache.hadoop.conf.Configuration;

/** A child `mr-client drive`. It does one thing at a time, and keeps its JVMs warm from one local job to the next. */
final class Drive {
    private static final List<Drive> ALL = new ArrayList<>();
    private static final Deque<Drive> IDLE = new ArrayDeque<>();
    /** By their settings. They keep files open between two calls. */
    private static final Map<Map<String, String>, Drive> OF_FILES = new HashMap<>();
    private static Configuration lastConf;
    private static Drive lastOfFiles;

    private final Process process;
    private final BufferedReader lines;

    private Drive() throws IOException {
        ProcessBuilder builder = new ProcessBuilder(System.getProperty("mr.client"), "drive");
        process = builder.redirectError(ProcessBuilder.Redirect.INHERIT).start();
        lines = new BufferedReader(new InputStreamReader(process.getInputStream(), StandardCharsets.UTF_8));
        synchronized (ALL) {
            ALL.add(this);
        }
    }

    static Drive take() throws IOException {
        synchronized (ALL) {
            return IDLE.isEmpty() ? new Drive() : IDLE.pop();
        }
    }

    void giveBack() {
        synchronized (ALL) {
            if (process.isAlive()) {
                IDLE.push(this);
            }
        }
    }

    static Json askOnce(Map<String, Object> request) throws IOException {
        Drive drive = take();
        try {
            return drive.ask(request);
        } finally {
            drive.giveBack();
        }
    }

    static synchronized byte[] askAboutFiles(Configuration conf, byte[] request) throws IOException {
        if (conf != lastConf) {
            Map<String, String> settings = Settings.ofStorage(conf);
            if (!OF_FILES.containsKey(settings)) {
                Drive drive = new Drive();
                drive.ask(Json.object("op", "mount", "settings", settings));
                OF_FILES.put(settings, drive);
            }
            lastOfFiles = OF_FILES.get(settings);
            lastConf = conf;
        }
        Json answer = lastOfFiles.ask(Json.object("op", "file", "data", Base64.getEncoder().encodeToString(request)));
        return Base64.getDecoder().decode(answer.text());
    }

    private Json ask(Map<String, Object> request) throws IOException {
        send(request);
        return answer(report -> { });
    }

    synchronized void send(Map<String, Object> request) throws IOException {
        OutputStream out = process.getOutputStream();
        out.write(Json.bytes(request));
        out.write('\n');
        out.flush();
    }

    Json answer(Consumer<Json> onReport) throws IOException {
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            Map.Entry<String, Json> message = Json.parse(line).members().entrySet().iterator().next();
            Json body = message.getValue();
            switch (message.getKey()) {
                case "answer":
                    return body;
                case "error":
                    String hint = body.get("hint").text();
                    throw new IOException(body.get("message").text() + (hint.isEmpty() ? "" : "\nhint: " + hint));
                case "report":
                    onReport.accept(body);
                    break;
                default:
                    Settings.LOG.warn(body.text());
            }
        }
        throw new IOException("the driver's mr-client has ended");
    }

    /** As on Hadoop, a job on a cluster outlives a driver that exits. Any other is killed. */
    static void endAll(boolean killsJobs) {
        List<Drive> all;
        synchronized (ALL) {
            all = new ArrayList<>(ALL);
        }
        for (Drive drive : all) {
            try {
                for (String op : killsJobs ? new String[] {"kill", "leave"} : new String[] {"leave"}) {
                    drive.send(Json.object("op", op));
                }
            } catch (IOException hasEnded) {
                continue;
            }
        }
        for (Drive drive : all) {
            try {
                drive.process.waitFor();
            } catch (InterruptedException stopped) {
                return;
            }
        }
    }
}
