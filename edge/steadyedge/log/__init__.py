"""Field logs in MCAP: `writer.LogWriter` records them and `reader.Log` reads them."""
