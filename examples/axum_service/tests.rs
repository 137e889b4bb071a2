use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Failure, serve};

/// Sends a request, and waits for the start of the response.
async fn request(address: SocketAddr, target: &str, body: &str) -> Result<TcpStream, Failure> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(format!("{target} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    stream.peek(&mut [0]).await?;
    Ok(stream)
}

async fn response(mut stream: TcpStream) -> Result<String, Failure> {
    let mut text = String::new();
    stream.read_to_string(&mut text).await?;
    Ok(text)
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_that_were_accepted_are_finished_and_announced_before_it_stops() -> Result<(), Failure> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, (stop, stopped)) = (listener.local_addr()?, tokio::sync::oneshot::channel::<()>());
    let server = tokio::spawn(serve(listener, async { _ = stopped.await }));

    let events = request(address, "GET /events", "").await?;
    for job in ["easy", "flaky", "doomed"] {
        assert!(response(request(address, "POST /jobs", job).await?).await?.contains("202 Accepted"));
    }
    let metrics = response(request(address, "GET /metrics", "").await?).await?;
    assert!(metrics.contains("leveret_queue_enqueued_total{queue=\"jobs\"} 3\n"), "{metrics}");

    drop(stop);
    let events = tokio::time::timeout(Duration::from_secs(60), response(events)).await??;
    for event in ["job.done\ndata: easy\n", "job.done\ndata: flaky\n", "job.failed\ndata: doomed\n"] {
        assert_eq!(events.matches(event).count(), 1, "{events}");
    }
    server.await?
}
