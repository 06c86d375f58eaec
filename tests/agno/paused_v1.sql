BEGIN TRANSACTION;
CREATE TABLE agno_runs (
	run_id VARCHAR NOT NULL, 
	session_id VARCHAR NOT NULL, 
	run_type VARCHAR NOT NULL, 
	agent_id VARCHAR, 
	team_id VARCHAR, 
	workflow_id VARCHAR, 
	user_id VARCHAR, 
	parent_run_id VARCHAR, 
	status VARCHAR, 
	run_index BIGINT, 
	run_data JSON NOT NULL, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT, 
	PRIMARY KEY (run_id), 
	FOREIGN KEY(session_id) REFERENCES agno_sessions (session_id) ON DELETE CASCADE
);
INSERT INTO "agno_runs" VALUES('r','s','agent','agent',NULL,NULL,NULL,NULL,'PAUSED',0,'{"run_id": "r", "agent_id": "agent", "agent_name": "agent", "session_id": "s", "content": "I have tools to execute, but I need confirmation.", "content_type": "str", "model_provider_data": {"id": "scripted"}, "model": "scripted", "model_provider": "OpenAI", "session_state": {}, "created_at": 1799073662, "status": "PAUSED", "metrics": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "time_to_first_token": 0.4997399800004132, "duration": 0.5009775759999684, "details": {"model": [{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "id": "scripted", "provider": "OpenAI"}]}}, "messages": [{"id": "b0a938c4-7c6b-4ce4-a75f-b70d665d7d74", "content": "Pay.", "from_history": false, "stop_after_tool_call": false, "role": "user", "created_at": 1799073662}, {"id": "8fab5c2e-bd0c-473d-9bdf-f4f5025bb2a1", "from_history": false, "stop_after_tool_call": false, "role": "assistant", "tool_calls": [{"id": "call_1", "function": {"arguments": "{\"amount\": 5}", "name": "pay"}, "type": "function"}, {"id": "call_2", "function": {"arguments": "{}", "name": "look"}, "type": "function"}], "provider_data": {"id": "scripted"}, "metrics": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "duration": 0.4984656199994788}, "created_at": 1799073662}, {"id": "0ec3c4e1-277b-44cd-9c41-867bfeb802bd", "content": "Seen.", "from_history": false, "stop_after_tool_call": false, "role": "tool", "tool_call_id": "call_2", "tool_name": "look", "tool_call_error": false, "created_at": 1799073662}], "tools": [{"tool_call_id": "call_2", "tool_name": "look", "tool_args": {}, "tool_call_error": false, "result": "Seen.", "metrics": null, "toolkit": null, "child_run_id": null, "stop_after_tool_call": false, "created_at": 1799073662, "requires_confirmation": null, "confirmed": null, "confirmation_note": null, "requires_user_input": null, "user_input_schema": null, "user_feedback_schema": null, "answered": null, "external_execution_required": null, "external_execution_silent": null, "approval_type": null, "approval_id": null, "parent_tool_call_id": null, "resume_state": null, "pause_source": null, "pause_id": null, "requires_url_action": null, "url_requests": null, "progress": null, "mcp_task": null}, {"tool_call_id": "call_1", "tool_name": "pay", "tool_args": {"amount": 5, "note": "", "pin": 0}, "tool_call_error": null, "result": null, "metrics": null, "toolkit": null, "child_run_id": null, "stop_after_tool_call": false, "created_at": 1799073662, "requires_confirmation": true, "confirmed": null, "confirmation_note": null, "requires_user_input": null, "user_input_schema": null, "user_feedback_schema": null, "answered": null, "external_execution_required": null, "external_execution_silent": null, "approval_type": null, "approval_id": null, "parent_tool_call_id": null, "resume_state": null, "pause_source": null, "pause_id": null, "requires_url_action": null, "url_requests": null, "progress": null, "mcp_task": null}], "requirements": [{"id": "25315023-5ae6-4a14-bb18-f93e345d31ab", "created_at": "2027-01-04T14:41:02.819445+00:00", "tool_execution": {"tool_call_id": "call_1", "tool_name": "pay", "tool_args": {"amount": 5, "note": "", "pin": 0}, "tool_call_error": null, "result": null, "metrics": null, "toolkit": null, "child_run_id": null, "stop_after_tool_call": false, "created_at": 1799073662, "requires_confirmation": true, "confirmed": null, "confirmation_note": null, "requires_user_input": null, "user_input_schema": null, "user_feedback_schema": null, "answered": null, "external_execution_required": null, "external_execution_silent": null, "approval_type": null, "approval_id": null, "parent_tool_call_id": null, "resume_state": null, "pause_source": null, "pause_id": null, "requires_url_action": null, "url_requests": null, "progress": null, "mcp_task": null}}], "input": {"input_content": "Pay."}}',1799073662,1799073662);
CREATE TABLE agno_schema_versions (
	table_name VARCHAR NOT NULL, 
	version VARCHAR NOT NULL, 
	created_at VARCHAR NOT NULL, 
	updated_at VARCHAR, 
	PRIMARY KEY (table_name)
);
INSERT INTO "agno_schema_versions" VALUES('agno_sessions','3.3.6','2027-01-04T14:41:02.202783','2027-01-04T14:41:02.202783');
INSERT INTO "agno_schema_versions" VALUES('agno_runs','3.3.6','2027-01-04T14:41:02.295331','2027-01-04T14:41:02.295331');
CREATE TABLE agno_sessions (
	session_id VARCHAR NOT NULL, 
	session_type VARCHAR NOT NULL, 
	agent_id VARCHAR, 
	team_id VARCHAR, 
	workflow_id VARCHAR, 
	user_id VARCHAR, 
	session_data JSON, 
	agent_data JSON, 
	team_data JSON, 
	workflow_data JSON, 
	metadata JSON, 
	summary JSON, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT, 
	PRIMARY KEY (session_id)
);
INSERT INTO "agno_sessions" VALUES('s','agent','agent',NULL,NULL,NULL,'{"session_state": {}, "session_metrics": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "details": {"model": [{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "id": "scripted", "provider": "OpenAI"}]}}, "toolspan": "{\"version\":1,\"progress\":{\"revision\":1,\"started\":true,\"closed\":false,\"steps\":0,\"entering\":false,\"cues\":[]},\"turn\":1,\"notes\":{\"paused\":{\"call_1\":\"8c6f917fd2e9bccdd9bc875db47327bb\"}},\"contents\":{\"agent\":\"agent\",\"userdata\":{},\"seats\":{},\"holders\":[]}}"}','{"agent_id": "agent", "name": "agent"}',NULL,NULL,'null','null',1799073662,1799073662);
CREATE INDEX idx_agno_sessions_session_type ON agno_sessions (session_type);
CREATE INDEX idx_agno_sessions_created_at ON agno_sessions (created_at);
CREATE INDEX idx_agno_schema_versions_created_at ON agno_schema_versions (created_at);
CREATE INDEX idx_agno_runs_user_id ON agno_runs (user_id);
CREATE INDEX idx_agno_runs_run_type ON agno_runs (run_type);
CREATE INDEX idx_agno_runs_session_id_run_index ON agno_runs (session_id, run_index);
CREATE INDEX idx_agno_runs_session_id ON agno_runs (session_id);
CREATE INDEX idx_agno_runs_status ON agno_runs (status);
CREATE INDEX idx_agno_runs_team_id ON agno_runs (team_id);
CREATE INDEX idx_agno_runs_workflow_id ON agno_runs (workflow_id);
CREATE INDEX idx_agno_runs_created_at ON agno_runs (created_at);
CREATE INDEX idx_agno_runs_agent_id ON agno_runs (agent_id);
COMMIT;
